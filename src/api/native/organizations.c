#include "api/page.h"
#include "base/id.h"
#include "control/tenancy/organization.h"

static json_t *organization_to_json(const json_t *row)
{
    static const char *const members[] = {"id",
                                          "name",
                                          "max_sandboxes",
                                          "max_snapshots",
                                          "requests_per_second",
                                          "user_count",
                                          "sandbox_count",
                                          "snapshot_count",
                                          NULL};
    json_t *shown = json_pack("{s:o}", "created_at", api_time(json_get_int(row, "created_at")));
    for (const char *const *member = members; *member; member++) {
        json_t *value = json_object_get(row, *member);
        json_object_set(shown, *member, value ? value : json_null());
    }
    return shown;
}

static bool create_organization(ApiCall *call, GError **error)
{
    const char *name = NULL;
    if (!json_read_string(call->body, "name", JSON_REQUIRED, &name, error))
        return false;
    auto_json json_t *row = organization_create(name, call->body, error);
    return row && api_respond(call, 201, organization_to_json(row));
}

static bool list_organizations(ApiCall *call, GError **error)
{
    g_auto(Page) page = {0};
    if (!page_read(call, "organizations", &page, error))
        return false;
    json_t *items = organization_list(&call->caller, page.position, page.limit + 1, error);
    for (size_t i = 0; i < json_array_size(items); i++)
        json_array_set_new(items, i, organization_to_json(json_array_get(items, i)));
    return page_respond(call, &page, items, "id");
}

static bool update_organization(ApiCall *call, GError **error)
{
    const char *id = api_parameter(call, "organization_id");
    if (!id_is_valid(id, "org_"))
        return fail(error, ERROR_INVALID, "an organization's id is `org_` and a UUID");
    auto_json json_t *row = organization_set_limits(id, call->body, error);
    return row && api_respond(call, 200, organization_to_json(row));
}

const Route organization_routes[] = {
    {"POST", "/v1/organizations", create_organization, ROLE_OPERATOR, ROUTE_JSON},
    {"GET", "/v1/organizations", list_organizations, ROLE_VIEWER},
    {"PATCH", "/v1/organizations/{organization_id}", update_organization, ROLE_OPERATOR,
     ROUTE_JSON},
    {0},
};
