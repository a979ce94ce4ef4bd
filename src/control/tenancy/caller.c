#include "control/tenancy/caller.h"

#include "model/fields.h"

#include <string.h>

static const char *const role_names[] = {
    [ROLE_VIEWER] = "viewer",
    [ROLE_MEMBER] = "member",
    [ROLE_ADMIN] = "admin",
    [ROLE_OPERATOR] = "operator",
};

const char *role_name(Role role)
{
    return role_names[role];
}

Role role_from_name(const char *name)
{
    for (Role role = ROLE_VIEWER; role <= ROLE_OPERATOR; role++)
        if (g_strcmp0(role_names[role], name) == 0)
            return role;
    return ROLE_NONE;
}

char *auth_hash_token(const char *token)
{
    return g_compute_checksum_for_string(G_CHECKSUM_SHA256, token, -1);
}

bool auth_require(const Caller *caller, Role role, GError **error)
{
    return caller->role >= role ||
           fail(error, ERROR_FORBIDDEN, "this needs an API key with the role `%s`",
                role_name(role));
}

bool auth_check_name(const char *field, const char *name, GError **error)
{
    return !name || (*name && strlen(name) <= TENANCY_NAME_MAX) ||
           fail_field(error, field, "`%s` must have 1 to %d bytes", field, TENANCY_NAME_MAX);
}
