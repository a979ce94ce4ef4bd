/* The volumes of one sandbox, which never change. mounts.json in its folder lists them.
 *
 * Each mount has a file server of its own, which holds a connection to the agent. The servers
 * belong to the VM: they end with it, and outlive the daemon as it does. The guest holds the
 * mount's state, so any new server of the same directory carries on. A guest counts as running only
 * once it has all its mounts, since it would else write to the empty directories beneath them. */
#pragma once

#include "rpc/sandbox_call.h"
#include "worker/sandbox/sandbox.h"

/* Takes the list from a create or an import, and stores nothing yet. */
void mounts_begin(HeldSandbox *sandbox, const SandboxCall *call);
/* Then, once it has its folder: stores the list, and mounts what a running guest lacks. */
bool mounts_establish(HeldSandbox *sandbox, GError **error);
bool mounts_load(HeldSandbox *sandbox, GError **error);
/* For the handshake that gives the guest this sandbox's identity. */
uint32_t mounts_handshake_flags(const LocalSandbox *sandbox);

/* Gives each mount a server if it has none. The guest must be running, or about to be greeted. */
bool mounts_attach(HeldSandbox *sandbox, GError **error);
/* The same in the background, until it works or the sandbox no longer runs. */
void mounts_mend(HeldSandbox *sandbox);
/* Takes over the servers that an earlier worker left with the VM. */
void mounts_adopt(HeldSandbox *sandbox);
