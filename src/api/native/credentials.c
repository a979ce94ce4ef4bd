#include "api/page.h"
#include "control/egress/credential.h"
#include "control/seal/reseal.h"
#include "model/duration.h"

static json_t *rate_limit_to_json(const json_t *row)
{
    json_int_t requests = json_get_int(row, "rate_requests");
    if (!requests)
        return json_null();
    g_autofree char *period = duration_format(json_get_int(row, "rate_period"));
    return json_pack("{s:I, s:s}", "requests", requests, "per", period);
}

static json_t *credential_to_json(const json_t *row)
{
    const char *scope = json_get_string(row, "scope");
    const char *owner_id = json_get_string(row, "owner_id");
    return json_pack(
        "{s:s, s:s, s:s, s:s?, s:s?, s:O, s:o, s:b, s:O, s:O, s:o, s:o}", "credential_reference_id",
        json_get_string(row, "id"), "name", json_get_string(row, "name"), "scope", scope, "user_id",
        g_str_equal(scope, "user") ? owner_id : NULL, "sandbox_id",
        g_str_equal(scope, "sandbox") ? owner_id : NULL, "allowed_hosts",
        json_object_get(row, "allowed_hosts_json"), "rate_limit", rate_limit_to_json(row),
        "copy_to_forks", json_get_int(row, "goes_to_forks") != 0, "version",
        json_object_get(row, "version"), "metadata", json_object_get(row, "metadata_json"),
        "created_at", api_time(json_get_int(row, "created_at")), "updated_at",
        api_time(json_get_int(row, "updated_at")));
}

static bool read_scope(const json_t *body, CredentialSpec *spec, GError **error)
{
    if (!json_read_string(body, "sandbox_id", JSON_OPTIONAL, &spec->sandbox_id, error))
        return false;
    const char *name =
        credential_scope_names[spec->sandbox_id ? SCOPE_SANDBOX : SCOPE_ORGANIZATION];
    if (!json_read_string(body, "scope", JSON_OPTIONAL, &name, error))
        return false;
    for (; credential_scope_names[spec->scope]; spec->scope++)
        if (g_str_equal(credential_scope_names[spec->scope], name))
            return true;
    return fail(error, ERROR_SHAPE, "`scope` must be organization, user or sandbox");
}

static bool read_rate_limit(const json_t *body, CredentialSpec *spec, GError **error)
{
    json_t *limit = NULL;
    if (!json_read_object(body, "rate_limit", JSON_OPTIONAL, &limit, error))
        return false;
    return !limit ||
           (json_check_members(limit, (const char *const[]){"requests", "per", NULL}, error) &&
            json_read_int(limit, "requests", JSON_REQUIRED, 1, CREDENTIAL_RATE_MAX,
                          &spec->rate_requests, error) &&
            duration_read(limit, "per", JSON_REQUIRED, &spec->rate_period, error)) ||
           fail_prefix(error, "`rate_limit` is {requests, per}");
}

static bool create_credential(ApiCall *call, GError **error)
{
    CredentialSpec spec = {0};
    json_t *hosts = NULL;
    json_t *metadata = NULL;
    if (!json_read_string(call->body, "name", JSON_REQUIRED, &spec.name, error) ||
        !json_read_string(call->body, "value", JSON_REQUIRED, &spec.value, error) ||
        !json_read_array(call->body, "allowed_hosts", JSON_REQUIRED, &hosts, error) ||
        !json_read_object(call->body, "metadata", JSON_OPTIONAL, &metadata, error) ||
        !json_read_bool(call->body, "copy_to_forks", JSON_OPTIONAL, &spec.goes_to_forks, error) ||
        !read_scope(call->body, &spec, error) || !read_rate_limit(call->body, &spec, error))
        return false;
    spec.allowed_hosts = hosts;
    spec.metadata = metadata;
    auto_json json_t *row = credential_create(&call->caller, &spec, error);
    return row && api_respond(call, 201, credential_to_json(row));
}

static bool list_credentials(ApiCall *call, GError **error)
{
    g_auto(Page) page = {0};
    g_autofree char *name = NULL;
    if (!page_read(call, "credentials", &page, error) ||
        !http_request_query(call->http->request, "name", &name, error))
        return false;
    if (name && !g_str_is_ascii(name))
        return fail_field(error, "name", "`name` is not the name of a credential");
    json_t *items = credential_list(&call->caller, name, page.position, page.limit + 1, error);
    for (size_t i = 0; i < json_array_size(items); i++)
        json_array_set_new(items, i, credential_to_json(json_array_get(items, i)));
    return page_respond(call, &page, items, "credential_reference_id");
}

static const char *id_of(const ApiCall *call)
{
    return api_parameter(call, "credential_reference_id");
}

static bool get_credential(ApiCall *call, GError **error)
{
    auto_json json_t *row = credential_get(&call->caller, id_of(call), error);
    return row && api_respond(call, 200, credential_to_json(row));
}

static bool rotate_credential(ApiCall *call, GError **error)
{
    const char *value = NULL;
    if (!json_check_members(call->body, (const char *const[]){"value", NULL}, error) ||
        !json_read_string(call->body, "value", JSON_REQUIRED, &value, error))
        return false;
    auto_json json_t *row = credential_rotate(&call->caller, id_of(call), value, NULL, error);
    return row && api_respond(call, 200, credential_to_json(row));
}

static bool delete_credential(ApiCall *call, GError **error)
{
    return credential_delete(&call->caller, id_of(call), error) && api_respond_empty(call, 204);
}

static bool refuse_reference(G_GNUC_UNUSED ApiCall *call, GError **error)
{
    return fail_field(error, "provider",
                      "references to AWS Secrets Manager are not supported; store the value with "
                      "POST /v1/credentials");
}

static bool rotate_master_key(ApiCall *call, GError **error)
{
    return api_respond(call, 200, reseal_all(error));
}

const Route credential_routes[] = {
    {"POST", "/v1/credentials", create_credential, ROLE_MEMBER, ROUTE_JSON},
    {"GET", "/v1/credentials", list_credentials, ROLE_VIEWER},
    {"GET", "/v1/credentials/{credential_reference_id}", get_credential, ROLE_VIEWER},
    {"POST", "/v1/credentials/{credential_reference_id}:rotate", rotate_credential, ROLE_MEMBER,
     ROUTE_JSON},
    {"DELETE", "/v1/credentials/{credential_reference_id}", delete_credential, ROLE_MEMBER},
    {"POST", "/v1/credential-references", refuse_reference, ROLE_MEMBER},
    {"DELETE", "/v1/credential-references/{credential_reference_id}", delete_credential,
     ROLE_MEMBER},
    {"POST", "/v1/master-key:rotate", rotate_master_key, ROLE_OPERATOR},
    {0},
};
