/* Gives a sandbox a VM. On success the sandbox is running, durably. On failure it is as it was. */
#pragma once

#include "worker/sandbox/sandbox.h"

#define HANDSHAKE_TIMEOUT SECONDS(90)

/* Counts that much memory, giving up warm sandboxes first if the host is short. */
bool launch_reserve(int64_t memory_mib, GError **error);
/* Makes that the memory that is counted for a sandbox. Only a rise can be refused. */
bool launch_admit_memory(HeldSandbox *sandbox, int64_t memory_mib, GError **error);
/* The same for the memory of its shape. */
bool launch_admit(HeldSandbox *sandbox, GError **error);
/* Restores `snapshot` on a new copy of its disk. */
bool launch_restore(HeldSandbox *sandbox, Snapshot *snapshot, GError **error);
/* Boots the disk in its folder on `machine`. */
bool launch_boot(HeldSandbox *sandbox, const Machine *machine, GError **error);

/* Makes the sandbox stopped when its VM ends unasked. */
bool launch_watch(HeldSandbox *sandbox, GError **error);
/* The same now, for a VM that is gone or beyond use. */
void launch_note_loss(HeldSandbox *sandbox, const char *reason);
