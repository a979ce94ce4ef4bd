/* E2B's secrets are credentials of the organization. They come with no hosts; see network.c. */
#include "api/e2b/secrets.h"

#include "api/e2b/reply.h"
#include "base/id.h"
#include "control/egress/credential.h"

#define LIST_BATCH_MIN 100

static json_t *secret_to_json(const json_t *row)
{
    return json_pack("{s:s, s:s, s:I, s:O, s:o, s:o}", "secretID", json_get_string(row, "id"),
                     "name", json_get_string(row, "name"), "currentVersion",
                     (json_int_t)json_get_int(row, "version"), "metadata",
                     json_object_get(row, "metadata_json"), "createdAt",
                     api_time(json_get_int(row, "created_at")), "updatedAt",
                     api_time(json_get_int(row, "updated_at")));
}

/* Removes the others from `rows`, and returns that. */
static json_t *only_shared(json_t *rows)
{
    for (size_t i = json_array_size(rows); i-- > 0;)
        if (!g_str_equal(json_get_string(json_array_get(rows, i), "scope"),
                         credential_scope_names[SCOPE_ORGANIZATION]))
            json_array_remove(rows, i);
    return rows;
}

json_t *e2b_secret_find(const Caller *caller, const char *id_or_name, GError **error)
{
    auto_json json_t *rows = only_shared(
        id_is_valid(id_or_name, "") ? json_pack("[o]", credential_get(caller, id_or_name, error))
                                    : credential_list(caller, id_or_name, NULL, INT32_MAX, error));
    if (rows && json_array_size(rows) == 0)
        error_set(error, ERROR_NOT_FOUND, "no such secret: `%.128s`", id_or_name);
    return json_incref(json_array_get(rows, 0));
}

/* Takes `row`. NULL returns false. */
static bool respond(ApiCall *call, int status, json_t *row)
{
    auto_json json_t *owned = row;
    json_object_set(call->parameters, "credential_reference_id", json_object_get(owned, "id"));
    return owned && api_respond(call, status, secret_to_json(owned));
}

static bool create_secret(ApiCall *call, GError **error)
{
    CredentialSpec spec = {.binds_later = true};
    json_t *metadata = NULL;
    if (!json_read_string(call->body, "name", JSON_REQUIRED, &spec.name, error) ||
        !json_read_string(call->body, "value", JSON_REQUIRED, &spec.value, error) ||
        !json_read_object(call->body, "metadata", JSON_OPTIONAL, &metadata, error))
        return false;
    spec.metadata = metadata;
    return respond(call, 201, credential_create(&call->caller, &spec, error));
}

/* More than the page's limit, if there are so many. */
static json_t *read_page(const Caller *caller, const E2bPage *page, GError **error)
{
    auto_json json_t *shared = json_array();
    for (g_autofree char *position = g_strdup(page->token);
         json_array_size(shared) <= (size_t)page->limit;) {
        auto_json json_t *rows =
            credential_list(caller, NULL, position, MAX(page->limit + 1, LIST_BATCH_MIN), error);
        size_t count = json_array_size(rows);
        if (count == 0)
            return rows ? g_steal_pointer(&shared) : NULL;
        g_free(position);
        position = g_strdup(json_get_string(json_array_get(rows, count - 1), "id"));
        json_array_extend(shared, only_shared(rows));
    }
    return g_steal_pointer(&shared);
}

static bool list_secrets(ApiCall *call, GError **error)
{
    g_auto(E2bPage) page = {0};
    return e2b_page_read(call, &page, error) &&
           e2b_page_respond(call, &page, read_page(&call->caller, &page, error), secret_to_json);
}

static json_t *find(const ApiCall *call, GError **error)
{
    return e2b_secret_find(&call->caller, api_parameter(call, "secret"), error);
}

static bool get_secret(ApiCall *call, GError **error)
{
    return respond(call, 200, find(call, error));
}

static bool update_secret(ApiCall *call, GError **error)
{
    auto_json json_t *old = find(call, error);
    const char *value = NULL;
    json_t *metadata = NULL;
    return old && json_read_string(call->body, "value", JSON_REQUIRED, &value, error) &&
           json_read_object(call->body, "metadata", JSON_OPTIONAL, &metadata, error) &&
           respond(call, 200,
                   credential_rotate(&call->caller, json_get_string(old, "id"), value, metadata,
                                     error));
}

static bool delete_secret(ApiCall *call, GError **error)
{
    auto_json json_t *old = find(call, error);
    return old && credential_delete(&call->caller, json_get_string(old, "id"), error) &&
           api_respond_empty(call, 204);
}

const Route e2b_secret_routes[] = {
    {"POST", "/secrets", create_secret, ROLE_MEMBER, ROUTE_JSON},
    {"GET", "/secrets", list_secrets, ROLE_VIEWER},
    {"GET", "/secrets/{secret}", get_secret, ROLE_VIEWER},
    {"POST", "/secrets/{secret}", update_secret, ROLE_MEMBER, ROUTE_JSON},
    {"DELETE", "/secrets/{secret}", delete_secret, ROLE_MEMBER},
    {0},
};
