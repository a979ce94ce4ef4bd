#include "api/native/sandboxes.h"
#include "api/page.h"
#include "control/sandbox/snapshot.h"

static json_t *snapshot_to_json(const json_t *row)
{
    return json_pack("{s:s, s:s, s:s, s:s, s:s?, s:n, s:O?, s:o, s:s?, s:s?, s:n, s:o}", "id",
                     json_get_string(row, "id"), "sandbox_id", json_get_string(row, "sandbox_id"),
                     "snapshot_type", json_get_int(row, "has_memory") ? "full" : "disk", "state",
                     json_get_string(row, "state"), "label", json_get_string(row, "label"),
                     "retention_tier", "size_bytes", json_object_get(row, "size_bytes"),
                     "resources",
                     resources_to_json(shape_from_json(json_object_get(row, "shape_json"))),
                     "template", json_get_string(row, "template"), "template_digest",
                     json_get_string(row, "template_digest"), "failure_reason", "created_at",
                     api_time(json_get_int(row, "created_at")));
}

/* Each route also has a form under a sandbox, which then must be there. */
static bool check_sandbox(const ApiCall *call, GError **error)
{
    if (!api_parameter(call, "sandbox_id"))
        return true;
    g_autoptr(Sandbox) sandbox = api_sandbox(call, error);
    return sandbox != NULL;
}

static bool list_snapshots(ApiCall *call, GError **error)
{
    g_auto(Page) page = {0};
    if (!check_sandbox(call, error) || !page_read(call, "snapshots", &page, error))
        return false;
    json_t *items = snapshot_list(&call->caller, api_parameter(call, "sandbox_id"), page.position,
                                  page.limit + 1, error);
    for (size_t i = 0; i < json_array_size(items); i++)
        json_array_set_new(items, i, snapshot_to_json(json_array_get(items, i)));
    return page_respond(call, &page, items, "id");
}

static json_t *find_snapshot(const ApiCall *call, GError **error)
{
    const char *sandbox_id = api_parameter(call, "sandbox_id");
    auto_json json_t *row =
        check_sandbox(call, error)
            ? snapshot_get(&call->caller, api_parameter(call, "snapshot_id"), error)
            : NULL;
    if (row && sandbox_id && !g_str_equal(sandbox_id, json_get_string(row, "sandbox_id"))) {
        error_set(error, ERROR_NOT_FOUND, "no such snapshot");
        return NULL;
    }
    return g_steal_pointer(&row);
}

static bool get_snapshot(ApiCall *call, GError **error)
{
    auto_json json_t *row = find_snapshot(call, error);
    return row && api_respond(call, 200, snapshot_to_json(row));
}

static bool delete_snapshot(ApiCall *call, GError **error)
{
    auto_json json_t *row = find_snapshot(call, error);
    return row && snapshot_delete(&call->caller, json_get_string(row, "id"), error) &&
           api_respond_empty(call, 204);
}

const Route snapshot_routes[] = {
    {"GET", "/v1/snapshots", list_snapshots, ROLE_VIEWER},
    {"GET", "/v1/snapshots/{snapshot_id}", get_snapshot, ROLE_VIEWER},
    {"DELETE", "/v1/snapshots/{snapshot_id}", delete_snapshot, ROLE_MEMBER},
    {"GET", "/v1/sandboxes/{sandbox_id}/snapshots", list_snapshots, ROLE_VIEWER},
    {"GET", "/v1/sandboxes/{sandbox_id}/snapshots/{snapshot_id}", get_snapshot, ROLE_VIEWER},
    {"DELETE", "/v1/sandboxes/{sandbox_id}/snapshots/{snapshot_id}", delete_snapshot, ROLE_MEMBER},
    {0},
};
