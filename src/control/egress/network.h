/* Sandboxes' network policies, as the store has them. A policy in JSON is in its normal form, and
 * NULL stands for the one that denies everything. */
#pragma once

#include "control/operation/operation.h"
#include "model/network/policy.h"

/* Reads the ceiling and the profiles, before any thread starts. */
bool network_load_settings(GError **error);
/* Borrowed: lists of destinations by name. */
const json_t *network_profiles(void);

/* Borrowed: the Destinations that no policy may exceed; empty if there is no such limit. */
const GPtrArray *network_ceiling(void);

/* Checks a client's policy, also against the ceiling, and returns its normal form. */
json_t *network_admit(const json_t *policy, GError **error);
/* ERROR_FORBIDDEN if a caller who did not make the sandbox would put its maker's own credentials to
 * a new use. `policy` is in its normal form. */
bool network_check_change(const Caller *caller, const Sandbox *sandbox, const json_t *policy,
                          GError **error);

/* Of NetworkPolicy: those that others than the sandbox's user have asked for, and that are yet to
 * be recorded. */
GPtrArray *network_pending_by_others(const Sandbox *sandbox, GError **error);
NetworkPolicy *network_policy_of(const Sandbox *sandbox, GError **error);
/* The same as a document, also where none is stored. */
json_t *network_document_of(const Sandbox *sandbox, GError **error);
/* As its worker is to get it. */
PolicyRevision network_of(const Sandbox *sandbox);

/* Has the worker deny everything to a sandbox whose policy the store has lost. */
bool network_withdraw(const char *node_id, const char *sandbox_id, GError **error);
/* For a Status in a worker's inventory. After a restore from a backup, the worker may have a later
 * policy than the store. The store's could undo a revocation, and a worker may not choose one, so
 * then both get the policy that denies everything. */
void network_reconcile(const char *node_id, const SandboxStatus *status);
