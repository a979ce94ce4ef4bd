/* A sandbox's part in egress: its policy, which never enters a snapshot,
 * and its gateway's table of names, which always does. */
#pragma once

#include "worker/sandbox/sandbox.h"

/* A new sandbox's policy: kept in memory, written to `folder`, and synced. */
void sandbox_network_begin(HeldSandbox *sandbox, PolicyRevision network);
bool sandbox_network_write(const LocalSandbox *sandbox, const char *folder, GError **error);
bool sandbox_network_sync(const LocalSandbox *sandbox, GError **error);
/* One that cannot be read denies everything. */
void sandbox_network_load(HeldSandbox *sandbox);
/* Durably replaces it, unless it is older, and puts it in force. */
bool sandbox_network_set(HeldSandbox *sandbox, PolicyRevision network, GError **error);
/* Gives it to the gateway, if the sandbox has one and is not a warm one. */
bool sandbox_network_apply(HeldSandbox *sandbox, GError **error);

/* Gives the folder `to` the table of `from`, unless its own already goes on from that one. So a
 * rollback keeps the later names, and their addresses are not given out again. */
bool names_carry(const char *from, const char *to, GError **error);
