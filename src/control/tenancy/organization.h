/* Organizations and their limits. One is a row of {id, name, state, sandbox_count, snapshot_count,
 * user_count, created_at} and the limits that it has: max_sandboxes, max_snapshots, those of
 * quota.h, and requests_per_second. */
#pragma once

#include "control/tenancy/caller.h"

/* `limits` has any of them as a number, or as null for the default. For operators. */
json_t *organization_create(const char *name, const json_t *limits, GError **error);
json_t *organization_set_limits(const char *id, const json_t *limits, GError **error);
json_t *organization_get(const char *id, GError **error);
bool organization_find_or_make(const char *name, char ret_id[ID_SIZE], GError **error);
/* An operator sees all, and anyone else their own. */
json_t *organization_list(const Caller *caller, const char *before_id, int64_t limit,
                          GError **error);
/* Adds 1 or -1 to the count of its owner, in the transaction that makes or deletes the sandbox. */
bool organization_count_sandbox(const char *sandbox_id, int change, GError **error);
/* Ends the tokens whose key is unknown; see issuer.h. */
bool organization_end_old_tokens(const char *id, GError **error);
/* Whether the caller is in the organization of the first API key. */
bool organization_require_first(const Caller *caller, GError **error);

/* For removal.h, inside a transaction: the steps to `deleting`, to `deleted`, and to its end. */
bool organization_close(const char *id, GError **error);
bool organization_set_emptied(const char *id, GError **error);
bool organization_forget(const char *id, GError **error);

/* Has what was recovered with no known owner. It has no keys, and operators see into it. */
#define ORGANIZATION_UNOWNED "org_00000000-0000-0000-0000-000000000000"
/* ORGANIZATION_UNOWNED for an operator of another organization; else NULL. */
const char *organization_also_seen(const Caller *caller);
/* `id` if there is such an organization; else ORGANIZATION_UNOWNED, which is made if need be. */
const char *organization_or_unowned(const char *id, GError **error);
