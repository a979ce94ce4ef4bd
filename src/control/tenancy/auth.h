/* Organizations, their users, and API keys. The store has only a hash of each key. */
#pragma once

#include "control/tenancy/caller.h"

/* Makes `token` the first key, in place of what it was. That is an operator's, of the user `admin`
 * in the organization `default`. */
bool auth_bootstrap(const char *token, GError **error);
/* A missing (NULL), unknown or revoked token is ERROR_UNAUTHORIZED. Call it in an IssuerScope. */
bool auth_identify(const char *token, Caller *ret, GError **error);
/* The same for a new request, which counts towards the rate limit unless it is an operator's. */
bool auth_admit(const char *token, Caller *ret, GError **error);

typedef struct {
    const char *name;
    const char *organization; /* a name; NULL for the caller's. Made if it is new. */
    const char *user;         /* a name; NULL for the caller's. Made if it is new. */
    Role role;                /* at most the caller's */
} KeySpec;

/* Keys are rows of {id, name, role, organization, user_name, created_at}. A new one also has
 * `token`. An operator sees every organization's. */
json_t *auth_create_key(const Caller *caller, const KeySpec *spec, GError **error);
json_t *auth_list_keys(const Caller *caller, const char *before_id, int64_t limit, GError **error);
bool auth_revoke_key(const Caller *caller, const char *key_id, GError **error);
/* Inside a transaction. The organization's users go too. */
bool auth_revoke_all(const char *organization_id, GError **error);
