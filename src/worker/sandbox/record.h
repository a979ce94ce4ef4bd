/* A sandbox's record.json. */
#pragma once

#include "worker/sandbox/sandbox.h"

/* Durably records that the sandbox is in `state`, with `snapshot`. Only if that succeeds does the
 * sandbox take them on, and are watchers told. */
bool record_commit(HeldSandbox *sandbox, SandboxState state, Snapshot *snapshot, GError **error);
/* The same, with a new shape. */
bool record_commit_shape(HeldSandbox *sandbox, SandboxState state, Snapshot *snapshot, Shape shape,
                         GError **error);

/* False for a sandbox whose creation was cut short. */
bool record_exists(const LocalSandbox *sandbox);
/* Fills a new sandbox from its folder, and adopts its VM if that still runs. */
bool record_load(HeldSandbox *sandbox, GError **error);
