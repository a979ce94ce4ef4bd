/* E2B's snapshots are our checkpoints, with the name as their label. templates.c deletes them. */
#include "api/e2b/names.h"
#include "api/e2b/reply.h"
#include "api/e2b/sandbox.h"
#include "control/e2b/snapshot.h"
#include "control/sandbox/snapshot.h"

static json_t *snapshot_to_json(const json_t *row)
{
    return json_pack("{s:s, s:[s*]}", "snapshotID", json_get_string(row, "id"), "names",
                     json_get_string(row, "label"));
}

static bool create_snapshot(ApiCall *call, GError **error)
{
    const char *name = NULL;
    bool has_memory = true;
    g_autoptr(E2bSandbox) sandbox = e2b_sandbox_of(call, error);
    if (!sandbox || !json_read_string(call->body, "name", JSON_OPTIONAL, &name, error) ||
        !json_read_bool(call->body, "memory", JSON_OPTIONAL, &has_memory, error) ||
        (name && !e2b_name_check_for_snapshot(&call->caller, name, error)))
        return false;
    Operation *checkpoint = e2b_snapshot_take(sandbox->core, name, !has_memory, error);
    g_autofree char *id = checkpoint ? g_strdup(checkpoint->snapshot_id) : NULL;
    auto_json json_t *row =
        e2b_await(checkpoint, error) ? snapshot_get(&call->caller, id, error) : NULL;
    return row && api_respond(call, 201, snapshot_to_json(row));
}

static bool list_snapshots(ApiCall *call, GError **error)
{
    const HttpHead *request = call->http->request;
    g_auto(E2bPage) page = {0};
    g_autofree char *name = NULL;
    g_autofree char *id = NULL;
    if (!e2b_page_read(call, &page, error) || !http_request_query(request, "name", &name, error) ||
        !http_request_query(request, "sandboxID", &id, error))
        return false;
    g_autofree char *sandbox_id = id ? e2b_core_id(id, error) : NULL;
    return (!id || sandbox_id) &&
           e2b_page_respond(call, &page,
                            e2b_snapshots_named(&call->caller, name, sandbox_id, page.token, error),
                            snapshot_to_json);
}

const Route e2b_snapshot_routes[] = {
    {"POST", "/sandboxes/{id}/snapshots", create_snapshot, ROLE_MEMBER, ROUTE_OPTIONAL_JSON},
    {"GET", "/snapshots", list_snapshots, ROLE_VIEWER},
    {0},
};
