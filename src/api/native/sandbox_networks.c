/* Networks between sandboxes. network.c has a sandbox's policy for the outside. */
#include "api/page.h"
#include "control/network/networks.h"

static json_t *network_to_json(const Network *network, GError **error)
{
    auto_json json_t *rows = network ? network_members(network, error) : NULL;
    if (!rows)
        return NULL;
    json_t *members = json_array();
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        json_array_append_new(members, json_pack("{s:s, s:s?, s:O}", //
                                                 "sandbox_id", json_get_string(row, "sandbox_id"),
                                                 "name", json_get_string(row, "name"), //
                                                 "aliases", json_object_get(row, "aliases_json")));
    }
    return json_pack("{s:s, s:s, s:O, s:o, s:o}", "id", network->id, "name", network->name,
                     "metadata", network->metadata, "members", members, "created_at",
                     api_time(network->created_at));
}

static Network *network_of_path(const ApiCall *call, GError **error)
{
    return networks_get(&call->caller, api_parameter(call, "network"), error);
}

static bool create_network(ApiCall *call, GError **error)
{
    const char *name = NULL;
    json_t *metadata = NULL;
    if (!json_read_string(call->body, "name", JSON_REQUIRED, &name, error) ||
        !json_read_object(call->body, "metadata", JSON_OPTIONAL, &metadata, error))
        return false;
    g_autoptr(Network) network = networks_create(&call->caller, name, metadata, error);
    return api_respond(call, 201, network_to_json(network, error));
}

static bool list_networks(ApiCall *call, GError **error)
{
    g_auto(Page) page = {0};
    g_autoptr(GPtrArray) networks =
        page_read(call, "networks", &page, error)
            ? networks_list(&call->caller, page.position, page.limit + 1, error)
            : NULL;
    auto_json json_t *items = json_array();
    for (guint i = 0; networks && i < networks->len; i++)
        if (json_array_append_new(items, network_to_json(networks->pdata[i], error)) < 0)
            return false;
    return networks && page_respond(call, &page, g_steal_pointer(&items), "id");
}

static bool get_network(ApiCall *call, GError **error)
{
    g_autoptr(Network) network = network_of_path(call, error);
    return api_respond(call, 200, network_to_json(network, error));
}

static bool delete_network(ApiCall *call, GError **error)
{
    g_autoptr(Network) network = network_of_path(call, error);
    return network && networks_delete(network, error) && api_respond_empty(call, 204);
}

static bool change_membership(ApiCall *call, bool connects, GError **error)
{
    const char *id = NULL;
    json_t *aliases = NULL;
    if (!json_read_string(call->body, "sandbox_id", JSON_REQUIRED, &id, error) ||
        !json_read_array(call->body, "aliases", JSON_OPTIONAL, &aliases, error))
        return false;
    g_autoptr(Network) network = network_of_path(call, error);
    g_autoptr(Sandbox) sandbox = network ? sandbox_get(&call->caller, id, error) : NULL;
    if (!sandbox)
        return false;
    /* So the call's audit record names the sandbox. */
    json_object_set_new(call->parameters, "sandbox_id", json_string(sandbox->id));
    return (connects ? network_connect(network, sandbox, aliases, error)
                     : network_disconnect(network, sandbox->id, error)) &&
           api_respond(call, 200, network_to_json(network, error));
}

static bool connect_sandbox(ApiCall *call, GError **error)
{
    return change_membership(call, true, error);
}

static bool disconnect_sandbox(ApiCall *call, GError **error)
{
    return change_membership(call, false, error);
}

/* There are few, so one page has them all. */
static bool list_memberships(ApiCall *call, GError **error)
{
    g_autoptr(Sandbox) sandbox = api_sandbox(call, error);
    auto_json json_t *rows = sandbox ? networks_of(sandbox, error) : NULL;
    if (!rows)
        return false;
    json_t *items = json_array();
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        json_array_append_new(items, json_pack("{s:s, s:s, s:O}", "id", json_get_string(row, "id"),
                                               "name", json_get_string(row, "name"), "aliases",
                                               json_object_get(row, "aliases_json")));
    }
    return api_respond(call, 200, json_pack("{s:o, s:n}", "data", items, "next_cursor"));
}

const Route sandbox_network_routes[] = {
    {"POST", "/v1/networks", create_network, ROLE_MEMBER, ROUTE_JSON},
    {"GET", "/v1/networks", list_networks, ROLE_VIEWER},
    {"GET", "/v1/networks/{network}", get_network, ROLE_VIEWER},
    {"DELETE", "/v1/networks/{network}", delete_network, ROLE_MEMBER},
    {"POST", "/v1/networks/{network}:connect", connect_sandbox, ROLE_MEMBER, ROUTE_JSON},
    {"POST", "/v1/networks/{network}:disconnect", disconnect_sandbox, ROLE_MEMBER, ROUTE_JSON},
    {"GET", "/v1/sandboxes/{sandbox_id}/networks", list_memberships, ROLE_VIEWER},
    {0},
};
