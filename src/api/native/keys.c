#include "api/page.h"
#include "control/tenancy/sign_in.h"

static json_t *key_to_json(const json_t *row)
{
    return json_pack("{s:s, s:s, s:s, s:s, s:s, s:s*, s:o}", "id", json_get_string(row, "id"),
                     "name", json_get_string(row, "name"), "role", json_get_string(row, "role"),
                     "organization", json_get_string(row, "organization"), "user",
                     json_get_string(row, "user_name"), "token", json_get_string(row, "token"),
                     "created_at", api_time(json_get_int(row, "created_at")));
}

static bool create_key(ApiCall *call, GError **error)
{
    KeySpec spec = {0};
    const char *role = role_name(ROLE_MEMBER);
    if (!sign_in_check_is_key(api_bearer_token(call->http->request), error) ||
        !json_read_string(call->body, "name", JSON_REQUIRED, &spec.name, error) ||
        !json_read_string(call->body, "organization", JSON_OPTIONAL, &spec.organization, error) ||
        !json_read_string(call->body, "user", JSON_OPTIONAL, &spec.user, error) ||
        !json_read_string(call->body, "role", JSON_OPTIONAL, &role, error))
        return false;
    spec.role = role_from_name(role);
    if (spec.role == ROLE_NONE)
        return fail(error, ERROR_SHAPE, "`role` must be viewer, member, admin or operator");
    auto_json json_t *row = auth_create_key(&call->caller, &spec, error);
    return row && api_respond(call, 201, key_to_json(row));
}

static bool list_keys(ApiCall *call, GError **error)
{
    g_auto(Page) page = {0};
    if (!page_read(call, "api_keys", &page, error))
        return false;
    json_t *items = auth_list_keys(&call->caller, page.position, page.limit + 1, error);
    for (size_t i = 0; i < json_array_size(items); i++)
        json_array_set_new(items, i, key_to_json(json_array_get(items, i)));
    return page_respond(call, &page, items, "id");
}

static bool revoke_key(ApiCall *call, GError **error)
{
    return auth_revoke_key(&call->caller, api_parameter(call, "key_id"), error) &&
           api_respond_empty(call, 204);
}

static bool refuse_login(G_GNUC_UNUSED ApiCall *call, GError **error)
{
    return fail(error, ERROR_INVALID, "password login is not supported; use an API key");
}

const Route key_routes[] = {
    {"POST", "/v1/api-keys", create_key, ROLE_ADMIN, ROUTE_JSON},
    {"GET", "/v1/api-keys", list_keys, ROLE_ADMIN},
    {"DELETE", "/v1/api-keys/{key_id}", revoke_key, ROLE_ADMIN},
    {"POST", "/auth/v1/sessions", refuse_login},
    {0},
};
