/* Organizations, their users, and API keys. The store has only a hash of each key. */
#pragma once

#include "base/json.h"

/* Each may do all that those before it may. */
typedef enum {
    ROLE_NONE,
    ROLE_VIEWER,   /* reads what the management plane knows; nothing inside a guest */
    ROLE_MEMBER,   /* uses the organization's sandboxes */
    ROLE_ADMIN,    /* manages the organization's keys */
    ROLE_OPERATOR, /* manages the installation */
} Role;

#define ID_SIZE 48       /* room for any prefix and a UUID */
#define ID_AFTER_ALL "z" /* sorts after every id */
#define TOKEN_HASH_SIZE 65

#define FIRST_ORGANIZATION "default"

typedef struct {
    char organization_id[ID_SIZE], user_id[ID_SIZE], key_id[ID_SIZE];
    char issuer[TOKEN_HASH_SIZE]; /* for the tokens that the caller gets; see issuer.h */
    Role role;
    int64_t requests_per_second; /* of the organization; 0 for no limit */
} Caller;

const char *role_name(Role role);
/* ROLE_NONE for an unknown name. */
Role role_from_name(const char *name);

/* Makes `token` the first key, in place of what it was. That is an operator's, of the user `admin`
 * in the organization `default`. */
bool auth_bootstrap(const char *token, GError **error);
/* A missing (NULL), unknown or revoked token is ERROR_UNAUTHORIZED. Call it in an IssuerScope. */
bool auth_identify(const char *token, Caller *ret, GError **error);
/* The same for a new request, which counts towards the rate limit unless it is an operator's. */
bool auth_admit(const char *token, Caller *ret, GError **error);
/* ERROR_FORBIDDEN unless the caller has at least `role`. */
bool auth_require(const Caller *caller, Role role, GError **error);
/* Of a key, user or organization; NULL passes. */
bool auth_check_name(const char *field, const char *name, GError **error);
/* What the store keeps of any random token. */
char *auth_hash_token(const char *token);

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
