/* Keeping the store true to the workers, whose word wins while no operation is in flight. */
#pragma once

#include "model/state.h"

/* For the runner. A report may be stale, so it is only a reason to ask:
 *
 *   store     worker
 *   live      another state   the store follows
 *   live      lacks it        failed, unless the bucket has it
 *   elsewhere has it          a stale copy, which is removed
 *   deleted   has it          an orphan, which is removed
 *   lacks it  has it          the database is new or was restored: see recovery.h
 *
 * False only if the store failed. */
bool reconcile_sandbox(const char *sandbox_id, const char *node_id, SandboxState reported,
                       GError **error);
