/* Making rows again for what a worker has and the database lacks, as after a restore from a backup.
 *
 * Each create and checkpoint leaves its provenance with the worker, and that names the owner. What
 * has none, or names an organization that the database lacks too, goes to ORGANIZATION_UNOWNED.
 * Policies are never recovered: they may have changed since, and a stale one could delete a sandbox
 * or undo a revocation. */
#pragma once

#include "control/sandbox/sandbox.h"

/* Inserts its row, inside a transaction. */
bool recover_sandbox(const char *node_id, const SandboxStatus *status, GError **error);
/* Follows the recovery of the node's sandboxes. */
bool recover_checkpoints(const char *node_id, GError **error);
