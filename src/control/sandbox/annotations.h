/* A JSON object that a client keeps with a sandbox. Unlike metadata it can be large, it is sealed,
 * and no listing, fork or snapshot has it. */
#pragma once

#include "base/json.h"

/* Empty if none has been stored. */
json_t *annotations_get(const char *sandbox_id, GError **error);
/* Replaces it. A sandbox that has been deleted is ERROR_NOT_FOUND. */
bool annotations_put(const char *sandbox_id, const json_t *document, GError **error);
bool annotations_forget(const char *sandbox_id, GError **error);
