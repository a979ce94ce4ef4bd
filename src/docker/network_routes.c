#include "base/cleanup.h"
#include "base/tool.h"
#include "docker/container/guest.h"
#include "docker/container/record.h"
#include "docker/denials.h"
#include "docker/events.h"
#include "docker/members.h"
#include "docker/native.h"
#include "docker/network.h"
#include "docker/routes.h"

static const char *driver_of(const json_t *network)
{
    return g_str_equal(json_get_string(network, "name"), "none") ? "null" : "bridge";
}

static void announce(const json_t *network, const char *action, const Container *container)
{
    g_autofree char *id = docker_id_of(json_get_string(network, "id"));
    docker_event("network", action, id,
                 json_pack("{s:O, s:s, s:s*}", "name", json_object_get(network, "name"), "type",
                           driver_of(network), "container", container ? container->id : NULL));
}

static json_t *describe_members(const char *network_name)
{
    json_t *members = json_object();
    g_autoptr(GPtrArray) containers = containers_list();
    for (guint i = 0; i < containers->len; i++) {
        Container *container = containers->pdata[i];
        g_auto(ContainerState) state = container_state(container);
        if (container_state_is_up(&state) && json_object_get(state.networks, network_name))
            json_object_set_new(members, container->id,
                                json_pack("{s:O, s:s, s:s, s:s, s:s}", "Name", state.name,
                                          "EndpointID", container->id, "MacAddress", "",
                                          "IPv4Address", "", "IPv6Address", ""));
    }
    return members;
}

static json_t *describe(const json_t *network, bool with_members)
{
    const char *name = json_get_string(network, "name");
    g_autofree char *id = docker_id_of(json_get_string(network, "id"));
    return json_pack(
        "{s:s, s:s, s:o, s:s, s:s, s:b, s:b, s:{s:s, s:n, s:[]}, s:b, s:b, s:b, s:o, s:{}, s:o}",
        "Name", name, "Id", id, "Created",
        docker_time(docker_time_parse(json_get_string(network, "created_at"))), "Scope", "local",
        "Driver", driver_of(network), "EnableIPv4", true, "EnableIPv6", false, "IPAM", "Driver",
        "default", "Options", "Config", "Internal", native_has_flag(network, MARK_INTERNAL),
        "Attachable", false, "Ingress", false, "Containers",
        with_members ? describe_members(name) : json_object(), "Options", "Labels",
        native_labels(network));
}

static bool is_unused(const json_t *network)
{
    return !docker_network_is_built_in(json_get_string(network, "name")) &&
           json_array_size(json_object_get(network, "members")) == 0;
}

static bool is_wanted(const json_t *filters, const json_t *network)
{
    const char *name = json_get_string(network, "name");
    g_autofree char *id = docker_id_of(json_get_string(network, "id"));
    auto_json json_t *labels = native_labels(network);
    return docker_filter_labels(filters, labels) && docker_filter_matches(filters, "name", name) &&
           docker_filter_matches(filters, "id", id) &&
           docker_filter_allows(filters, "driver", driver_of(network)) &&
           docker_filter_allows(filters, "scope", "local") &&
           docker_filter_allows(filters, "type",
                                docker_network_is_built_in(name) ? "builtin" : "custom") &&
           docker_filter_flag(filters, "dangling", is_unused(network));
}

static bool list_networks(DockerCall *call, GError **error)
{
    auto_json json_t *filters = docker_filters(
        call, ARGV("label", "name", "id", "driver", "scope", "type", "dangling"), error);
    auto_json json_t *networks = filters ? docker_network_list(call, error) : NULL;
    json_t *items = networks ? json_array() : NULL;
    for (size_t i = 0; i < json_array_size(networks); i++)
        if (is_wanted(filters, json_array_get(networks, i)))
            json_array_append_new(items, describe(json_array_get(networks, i), false));
    return docker_respond(call, 200, items);
}

static bool inspect_network(DockerCall *call, GError **error)
{
    auto_json json_t *network = docker_network_find(call, call->name, error);
    return network && docker_respond(call, 200, describe(network, true));
}

static bool check_create(const json_t *body, GError **error)
{
    static const Member members[] = {{"Name", MEMBER_STRING},
                                     {"Driver", MEMBER_STRING},
                                     {"Internal", MEMBER_BOOL},
                                     {"Labels", MEMBER_STRING_MAP},
                                     {0}};
    const char *name = json_get_string(body, "Name");
    const char *driver = json_get_string(body, "Driver");
    if (!members_check(body, members, error))
        return false;
    if (!name)
        return fail(error, ERROR_INVALID, "a network needs a name");
    if (g_strv_contains(ARGV("bridge", "none", "host", "default"), name))
        return fail(error, ERROR_FORBIDDEN, "%s is a pre-defined network and cannot be created",
                    name);
    return !driver || g_strv_contains(ARGV("", "bridge"), driver) ||
           fail(error, ERROR_INVALID, "space cannot honour the network driver %s", driver);
}

static bool create_network(DockerCall *call, GError **error)
{
    const json_t *body = call->body;
    if (!check_create(body, error))
        return false;
    const char *name = json_get_string(body, "Name");
    auto_json json_t *request =
        json_pack("{s:s, s:o}", "name", name, "metadata",
                  native_metadata(call->settings, json_object_get(body, "Labels"),
                                  json_get_bool(body, "Internal") ? MARK_INTERNAL : NULL));
    auto_json json_t *network = client_call(call->client, "POST", "/v1/networks", request, error);
    if (error_is(*error, ERROR_CONFLICT)) {
        g_clear_error(error);
        auto_json json_t *ours = docker_network_find(call, name, NULL);
        return fail(error, ERROR_CONFLICT, "network with name %s already exists%s", name,
                    ours ? "" : ", and this adapter did not make it; see `space network ls`");
    }
    if (!json_get_string(network, "name"))
        return network && fail(error, ERROR_PROTOCOL, "the server described no network");
    announce(network, "create", NULL);
    bool wants_addresses = member_is_set(json_object_get(body, "IPAM"), "Config") ||
                           member_is_set(body, "EnableIPv6") || member_is_set(body, "Options");
    g_autofree char *id = docker_id_of(json_get_string(network, "id"));
    return docker_respond(
        call, 201,
        json_pack("{s:s, s:s}", "Id", id, "Warning",
                  wants_addresses ? "subnets, IPv6 and driver options have no effect: containers "
                                    "find each other by name"
                                  : ""));
}

static bool delete_network(Client *client, const json_t *network, GError **error)
{
    g_autofree char *path = client_path("/v1/networks/%s", json_get_string(network, "name"));
    if (!client_do(client, "DELETE", path, NULL, error))
        return false;
    announce(network, "destroy", NULL);
    return true;
}

static bool remove_network(DockerCall *call, GError **error)
{
    auto_json json_t *network = docker_network_find(call, call->name, error);
    const char *name = json_get_string(network, "name");
    if (name && docker_network_is_built_in(name))
        return fail(error, ERROR_FORBIDDEN, "%s is a pre-defined network and cannot be removed",
                    name);
    if (name && !is_unused(network))
        return fail(error, ERROR_FORBIDDEN,
                    "network %s has active endpoints; stopped containers count too", name);
    return name && delete_network(call->client, network, error) && docker_respond_empty(call, 204);
}

static bool prune_networks(DockerCall *call, GError **error)
{
    int64_t until = 0;
    auto_json json_t *filters = docker_filters(call, ARGV("label", "label!", "until"), error);
    auto_json json_t *networks = filters && docker_filter_until(filters, &until, error)
                                     ? docker_network_list(call, error)
                                     : NULL;
    if (!networks)
        return false;
    json_t *deleted = json_array();
    for (size_t i = 0; i < json_array_size(networks); i++) {
        const json_t *network = json_array_get(networks, i);
        if (is_unused(network) && is_wanted(filters, network) &&
            docker_time_parse(json_get_string(network, "created_at")) < until &&
            delete_network(call->client, network, NULL))
            json_array_append(deleted, json_object_get(network, "name"));
    }
    return docker_respond(call, 200, json_pack("{s:o}", "NetworksDeleted", deleted));
}

static bool join(const DockerCall *call, Container *container, const json_t *network,
                 json_t *endpoints, GError **error)
{
    const char *name = json_get_string(network, "name");
    if (json_object_get(endpoints, name))
        return fail(error, ERROR_FORBIDDEN, "endpoint with name %s already exists in network %s",
                    json_string_value(container->state.name), name);
    if (json_object_get(endpoints, "none") ||
        (g_str_equal(name, "none") && json_object_size(endpoints) > 0))
        return fail(error, ERROR_INVALID,
                    "container cannot be connected to multiple networks with one of the networks "
                    "in private (none) mode");
    const json_t *settings = json_object_get(call->body, "EndpointConfig");
    json_t *endpoint = endpoint_new(network, settings, error);
    return json_object_set_new(endpoints, name, endpoint) == 0 &&
           guest_join_networks(call->client, container, endpoints, error);
}

static bool leave(const DockerCall *call, const Container *container, const char *name,
                  json_t *endpoints, GError **error)
{
    if (json_object_del(endpoints, name) != 0)
        return fail(error, ERROR_FORBIDDEN, "container %s is not connected to network %s",
                    container->id, name);
    auto_json json_t *request = json_pack("{s:s}", "sandbox_id", container->sandbox_id);
    g_autofree char *path = client_path("/v1/networks/%s:disconnect", name);
    return docker_network_is_built_in(name) ||
           client_do(call->client, "POST", path, request, error);
}

static bool change_membership(DockerCall *call, bool joins, GError **error)
{
    const char *text = NULL;
    if (!json_read_string(call->body, "Container", JSON_REQUIRED, &text, error))
        return false;
    auto_json json_t *network = docker_network_find(call, call->name, error);
    g_autoptr(Container) container = network ? container_find(text, error) : NULL;
    if (!container)
        return false;
    SCOPE_LOCK(&container->transition);
    auto_json json_t *endpoints = json_copy(container->state.networks);
    if (joins ? !join(call, container, network, endpoints, error)
              : !leave(call, container, json_get_string(network, "name"), endpoints, error))
        return false;
    container_set(container, &container->state.networks, g_steal_pointer(&endpoints));
    denials_name(container->sandbox_id, json_string_value(container->state.name),
                 endpoints_are_closed(container->state.networks));
    announce(network, joins ? "connect" : "disconnect", container);
    return guest_update_policy(call->client, container, error) &&
           record_save(call->client, container, error) && docker_respond_empty(call, 200);
}

static bool connect_container(DockerCall *call, GError **error)
{
    return change_membership(call, true, error);
}

static bool disconnect_container(DockerCall *call, GError **error)
{
    return change_membership(call, false, error);
}

const DockerRoute docker_network_routes[] = {
    {"GET", "/networks", list_networks},
    {"POST", "/networks/create", create_network, DOCKER_JSON},
    {"POST", "/networks/prune", prune_networks},
    {"GET", "/networks/*", inspect_network},
    {"DELETE", "/networks/*", remove_network},
    {"POST", "/networks/*/connect", connect_container, DOCKER_JSON},
    {"POST", "/networks/*/disconnect", disconnect_container, DOCKER_JSON},
    {0},
};
