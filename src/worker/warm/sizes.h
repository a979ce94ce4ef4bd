/* The pool sizes that the operator has set, kept in pool/warm.json. They name images and shapes,
 * not base snapshots, so they outlast an upgrade. */
#pragma once

#include "base/error.h"

/* Takes the parameters of pool.set. */
bool warm_sizes_set(const json_t *params, GError **error);
/* Starts the pools. A thread applies the seed's default size and then the stored ones, which may
 * boot templates. */
bool warm_sizes_start(const char *seed_image, GError **error);
