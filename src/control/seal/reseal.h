/* Rotating the master key, while the api serves. */
#pragma once

#include "base/json.h"

/* Moves to a new key as seal_rotate does, seals every value in the store with it, and lets go of
 * the other keys: the key file no longer needs them. Safe to interrupt and to repeat.
 * Returns {key_id, is_new, resealed}. */
json_t *reseal_all(GError **error);
