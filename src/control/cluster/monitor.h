/* Looks after the fleet: finds workers that are lost, moves sandboxes off those that drain, and has
 * resting sandboxes stored. Every replica runs it, and each step is safe to do twice. */
#pragma once

#include "base/json.h"

bool monitor_start(GError **error);
/* Each worker builds a seed of its own. The template is one of them, while any worker has that. */
bool monitor_review_seed(GError **error);

/* A missing or removed node is ERROR_NOT_FOUND. */
bool monitor_set_draining(const char *node_id, bool is_draining, GError **error);
/* One that has not failed, or an empty object. */
json_t *monitor_find_sandbox_on(const char *node_id, GError **error);
/* Bars a worker for good. One that is not lost must have no sandboxes, else ERROR_CONFLICT. */
bool monitor_remove(const char *node_id, GError **error);
