/* Saving a sandbox, and going back to what was saved. */
#pragma once

#include "worker/sandbox/sandbox.h"

bool sandbox_suspend(HeldSandbox *sandbox, GError **error);
/* What the guest has not written out after `sync_timeout` is saved in its memory only. */
bool sandbox_suspend_within(HeldSandbox *sandbox, int64_t sync_timeout, GError **error);
/* For a guest that has taken `shape`, which is recorded with the suspend. */
bool sandbox_suspend_as(HeldSandbox *sandbox, Shape shape, GError **error);
/* Returns the snapshot also if it already exists. */
Snapshot *sandbox_checkpoint(HeldSandbox *sandbox, const SandboxCall *call, GError **error);
/* The sandbox gets the shape that it had then. */
bool sandbox_rollback(HeldSandbox *sandbox, Snapshot *snapshot, GError **error);
/* The state of one that is suspended or stopped, as a snapshot that lasts as long as the reference.
 * It works on a disk that is too full for a checkpoint. */
Snapshot *sandbox_open_resting(HeldSandbox *sandbox, GError **error);
