/* Applying idle policies, and suspending idle sandboxes when a worker is short of memory.
 *
 * A row's idle_check_at says when it next needs a look. Activity does not move it: the look finds
 * that the clocks have restarted, and sets a later one. */
#pragma once

#include "base/config.h"
#include "control/operation/operation.h"

extern const Setting idle_settings[];

bool idle_start(GError **error);

/* What its policy will do next, and when, unless it is used. */
IdleStep idle_next_step(const Sandbox *sandbox);
/* When its time to live ends, or INT64_MAX. */
int64_t idle_end_of_life(const Sandbox *sandbox);
/* Sets the time of a simple policy's stage and restarts its clock. Any other policy is
 * ERROR_PRECONDITION. Returns the sandbox as it then is. */
Sandbox *idle_set_timeout(const char *sandbox_id, int64_t timeout, GError **error);

/* Suspends the node's longest-idle sandbox, if it has one, in the background. */
void idle_relieve_memory(const char *node_id);
/* Fails if the operation was queued for idleness, and its sandbox has been used since. */
bool idle_confirm(const Operation *operation, GError **error);
