#include "api/page.h"
#include "control/node.h"
#include "store/store.h"

#define INFO_TIMEOUT SECONDS(10)

static json_t *describe_node(const char *node_id, GError **error)
{
    auto_json json_t *placed = store_row(
        SQL("SELECT count(*) AS count FROM sandboxes WHERE node_id = $1 AND deleted_at IS NULL",
            SQL_TEXT(node_id)),
        error);
    if (!placed)
        return NULL;
    auto_json json_t *info = node_request(
        node_id, &(RpcRequest){WORKER_NODE_INFO, NULL, deadline_in(INFO_TIMEOUT)}, NULL);
    return json_pack("{s:s, s:s, s:I, s:O*, s:O*, s:O*, s:O*}", "node_id", node_id, "state",
                     info ? "ready" : "unreachable", "sandbox_count", json_get_int(placed, "count"),
                     "runtime", json_object_get(info, "runtime"), "accelerator",
                     json_object_get(info, "accelerator"), "memory",
                     json_object_get(info, "memory"), "disk", json_object_get(info, "disk"));
}

static bool list_nodes(ApiCall *call, GError **error)
{
    g_auto(Page) page = {0};
    g_autofree char *node_id = page_read(call, "nodes", &page, error) ? node_choose(error) : NULL;
    json_t *node = node_id ? describe_node(node_id, error) : NULL;
    return node && page_respond(call, &page, json_pack("[o]", node), "node_id");
}

const Route node_routes[] = {
    {"GET", "/v1/nodes", list_nodes, ROLE_OPERATOR},
    {0},
};
