#include "api/page.h"
#include "api/query.h"
#include "base/id.h"
#include "control/tenancy/organization.h"
#include "control/tenancy/quota.h"
#include "control/tenancy/removal.h"

static json_t *organization_to_json(const json_t *row, GError **error)
{
    static const char *const members[] = {"id",
                                          "name",
                                          "state",
                                          "max_sandboxes",
                                          "max_snapshots",
                                          "max_vcpus",
                                          "max_memory_mib",
                                          "max_stored_mib",
                                          "requests_per_second",
                                          "user_count",
                                          "sandbox_count",
                                          "snapshot_count",
                                          NULL};
    ResourceUse use;
    if (!quota_use(json_get_string(row, "id"), &use, error))
        return NULL;
    json_t *shown =
        json_pack("{s:o, s:I, s:I, s:I}", "created_at", api_time(json_get_int(row, "created_at")),
                  "vcpus", (json_int_t)use.vcpus, "memory_mib", (json_int_t)use.memory_mib,
                  "stored_mib", (json_int_t)use.stored_mib);
    for (const char *const *member = members; *member; member++) {
        json_t *value = json_object_get(row, *member);
        json_object_set(shown, *member, value ? value : json_null());
    }
    return shown;
}

/* Takes `row`, which is NULL after a failure. */
static bool respond(ApiCall *call, int status, json_t *row, GError **error)
{
    json_t *shown = row ? organization_to_json(row, error) : NULL;
    json_decref(row);
    return shown && api_respond(call, status, shown);
}

static bool create_organization(ApiCall *call, GError **error)
{
    const char *name = NULL;
    if (!json_read_string(call->body, "name", JSON_REQUIRED, &name, error))
        return false;
    return respond(call, 201, organization_create(name, call->body, error), error);
}

static bool list_organizations(ApiCall *call, GError **error)
{
    g_auto(Page) page = {0};
    if (!page_read(call, "organizations", &page, error))
        return false;
    auto_json json_t *items =
        organization_list(&call->caller, page.position, page.limit + 1, error);
    for (size_t i = 0; i < json_array_size(items); i++)
        if (json_array_set_new(items, i, organization_to_json(json_array_get(items, i), error)) < 0)
            return false;
    return page_respond(call, &page, g_steal_pointer(&items), "id");
}

static const char *read_id(const ApiCall *call, GError **error)
{
    const char *id = api_parameter(call, "organization_id");
    if (id_is_valid(id, "org_"))
        return id;
    error_set(error, ERROR_INVALID, "an organization's id is `org_` and a UUID");
    return NULL;
}

static bool get_organization(ApiCall *call, GError **error)
{
    const char *id = read_id(call, error);
    return id && respond(call, 200, organization_get(id, error), error);
}

static bool update_organization(ApiCall *call, GError **error)
{
    const char *id = read_id(call, error);
    return id && respond(call, 200, organization_set_limits(id, call->body, error), error);
}

static bool delete_organization(ApiCall *call, GError **error)
{
    bool is_forced = false;
    const char *id = read_id(call, error);
    return id && api_query_bool(call, "force", &is_forced, error) &&
           removal_begin(&call->caller, id, is_forced, error) && api_respond_empty(call, 204);
}

const Route organization_routes[] = {
    {"POST", "/v1/organizations", create_organization, ROLE_OPERATOR, ROUTE_JSON},
    {"GET", "/v1/organizations", list_organizations, ROLE_VIEWER},
    {"PATCH", "/v1/organizations/{organization_id}", update_organization, ROLE_OPERATOR,
     ROUTE_JSON},
    {"GET", "/v1/organizations/{organization_id}", get_organization, ROLE_OPERATOR},
    {"DELETE", "/v1/organizations/{organization_id}", delete_organization, ROLE_OPERATOR},
    {0},
};
