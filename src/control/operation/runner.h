/* Gives each sandbox that has work a thread, which runs its operations in order and then takes up
 * what its worker has reported. So nothing else changes a sandbox's state, and no two things do at
 * once. Among replicas, that thread holds a claim on the sandbox's id. */
#pragma once

#include "base/error.h"
#include "model/state.h"

/* Also takes up the operations that the last process left. */
bool runner_start(GError **error);
/* A node says that the sandbox is in `state`. If the store disagrees once its operations are done,
 * it is reconciled. */
void runner_report(const char *sandbox_id, const char *node_id, SandboxState state);
