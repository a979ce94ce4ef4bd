#include "api/page.h"
#include "control/cluster/cluster.h"
#include "control/cluster/monitor.h"
#include "control/node/node.h"
#include "control/node/roster.h"
#include "model/host_kind.h"

static const char *state_of(const json_t *row)
{
    bool is_draining = json_get_int(row, "is_draining") || json_get_int(row, "is_leaving");
    return node_state_names[node_state(json_get_string(row, "id"), json_get_int(row, "is_lost"),
                                       is_draining)];
}

static json_t *node_to_json(const json_t *row)
{
    const json_t *info = json_object_get(row, "info_json");
    return json_pack("{s:s, s:s, s:b, s:O, s:O*, s:O*, s:O*, s:s*, s:O*, s:O*}", "node_id",
                     json_get_string(row, "id"), "state", state_of(row), "is_outdated",
                     info && json_get_int(info, "protocol") < PROTOCOL_LATEST, "sandbox_count",
                     json_object_get(row, "sandbox_count"), "address",
                     json_object_get(row, "address"), "runtime", json_object_get(info, "runtime"),
                     "accelerator", json_object_get(info, "accelerator"), "machine",
                     host_kind_get(info), "memory", json_object_get(info, "memory"), "disk",
                     json_object_get(info, "disk"));
}

static bool list_nodes(ApiCall *call, GError **error)
{
    g_auto(Page) page = {0};
    if (!page_read(call, "nodes", &page, error))
        return false;
    auto_json json_t *rows = cluster_list_nodes(page.position, page.limit + 1, error);
    json_t *nodes = rows ? json_array() : NULL;
    for (size_t i = 0; i < json_array_size(rows); i++)
        json_array_append_new(nodes, node_to_json(json_array_get(rows, i)));
    return page_respond(call, &page, nodes, "node_id");
}

static const char *member_id(const ApiCall *call, GError **error)
{
    if (nodes_are_remote())
        return api_parameter(call, "node_id");
    error_set(error, ERROR_PRECONDITION, "this is one host, not a cluster");
    return NULL;
}

static bool get_node(ApiCall *call, GError **error)
{
    const char *id = member_id(call, error);
    auto_json json_t *row = id ? cluster_get_node(id, error) : NULL;
    bool is_blocked = false;
    if (!row || (g_str_equal(state_of(row), node_state_names[NODE_DRAINING]) &&
                 !monitor_is_drain_blocked(id, &is_blocked, error)))
        return false;
    json_t *node = node_to_json(row);
    json_object_set_new(node, "is_drain_blocked", json_boolean(is_blocked));
    return api_respond(call, 200, node);
}

static bool set_draining(ApiCall *call, GError **error)
{
    const char *id = member_id(call, error);
    return id && cluster_set_draining(id, g_str_has_suffix(call->route->path, ":drain"), error) &&
           get_node(call, error);
}

static bool remove_node(ApiCall *call, GError **error)
{
    const char *id = member_id(call, error);
    return id && cluster_remove(id, error) &&
           api_respond(call, 200, json_pack("{s:s}", "node_id", id));
}

const Route node_routes[] = {
    {"GET", "/v1/nodes", list_nodes, ROLE_OPERATOR},
    {"GET", "/v1/nodes/{node_id}", get_node, ROLE_OPERATOR},
    {"DELETE", "/v1/nodes/{node_id}", remove_node, ROLE_OPERATOR},
    {"POST", "/v1/nodes/{node_id}:drain", set_draining, ROLE_OPERATOR},
    {"POST", "/v1/nodes/{node_id}:undrain", set_draining, ROLE_OPERATOR},
    {0},
};
