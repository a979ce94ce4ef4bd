/* Gives the pool back the space that guests have freed. Firecracker's disks cannot discard, so on
 * both runtimes the agent lists the free blocks, and the worker punches holes there.
 *
 * - A block is punched only while the guest's filesystem is frozen. The agent thaws it when the
 *   worker has answered or hung up, and at no other time.
 * - The sandbox's lock is held throughout, so the disk is not saved or booted anew meanwhile.
 * - A guest that lies loses only its own files. */
#pragma once

#include "worker/sandbox/sandbox.h"

/* Does nothing unless the sandbox is running and has freed enough. A failure only loses space. */
void trim_sandbox(HeldSandbox *sandbox);
/* Starts a thread that trims each disk soon after its guest has written to it. */
bool trim_start(GError **error);
