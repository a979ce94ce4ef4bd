/* Looks after the fleet: finds workers that are lost, moves sandboxes off those that drain, and has
 * resting sandboxes stored. Every replica runs it, and each step is safe to do twice. */
#pragma once

#include "base/json.h"

bool monitor_start(GError **error);
/* Each worker builds a seed of its own. The template is one of them, while any worker has that. */
bool monitor_review_seed(GError **error);

/* A drain is blocked if the node still has sandboxes, and no other worker could take any of them.
 */
bool monitor_is_drain_blocked(const char *node_id, bool *ret, GError **error);
