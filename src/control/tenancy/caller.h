/* Who makes a request and what their role allows, with the checks that keys, sign-ins and
 * organizations share. */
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
#define TENANCY_NAME_MAX 128 /* of a key, user or organization */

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

/* ERROR_FORBIDDEN unless the caller has at least `role`. */
bool auth_require(const Caller *caller, Role role, GError **error);
/* Of a key, user or organization; NULL passes. */
bool auth_check_name(const char *field, const char *name, GError **error);
/* What the store keeps of any random token. */
char *auth_hash_token(const char *token);
