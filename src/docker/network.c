#include "docker/network.h"

#include "docker/members.h"
#include "docker/native.h"

bool docker_network_is_built_in(const char *name)
{
    return g_str_equal(name, "bridge") || g_str_equal(name, "none");
}

static json_t *built_in(const char *name)
{
    return json_pack("{s:s, s:s, s:{s:b}}", "id", name, "name", name, "metadata", MARK_INTERNAL,
                     g_str_equal(name, "none"));
}

json_t *docker_network_list(const DockerCall *call, GError **error)
{
    auto_json json_t *all = client_list(call->client, "/v1/networks", error);
    json_t *ours = all ? json_pack("[o, o]", built_in("bridge"), built_in("none")) : NULL;
    for (size_t i = 0; i < json_array_size(all); i++) {
        json_t *network = json_array_get(all, i);
        if (native_is_ours(call->settings, network) && json_get_string(network, "name"))
            json_array_append(ours, network);
    }
    return ours;
}

json_t *docker_network_find(const DockerCall *call, const char *text, GError **error)
{
    if (docker_network_is_built_in(text))
        return built_in(text);
    auto_json json_t *networks = docker_network_list(call, error);
    json_t *found = NULL;
    int count = 0;
    for (size_t i = 0; i < json_array_size(networks); i++) {
        json_t *network = json_array_get(networks, i);
        if (g_str_equal(json_get_string(network, "name"), text))
            return json_incref(network);
        g_autofree char *id = docker_id_of(json_get_string(network, "id"));
        if (*text && g_str_has_prefix(id, text)) {
            found = network;
            count++;
        }
    }
    if (count > 1)
        error_set(error, ERROR_INVALID, "network %s is ambiguous", text);
    else if (networks && !found)
        error_set(error, ERROR_NOT_FOUND, "network %s not found", text);
    return count == 1 ? json_incref(found) : NULL;
}

json_t *endpoint_new(const json_t *network, const json_t *settings, GError **error)
{
    static const Member members[] = {{"Aliases", MEMBER_STRINGS}, {0}};
    if (!members_check(settings, members, error))
        return NULL;
    const json_t *addresses = json_object_get(settings, "IPAMConfig");
    if (member_is_set(addresses, "IPv4Address") || member_is_set(addresses, "IPv6Address") ||
        member_is_set(addresses, "LinkLocalIPs")) {
        error_set(error, ERROR_INVALID,
                  "space cannot honour a fixed address: containers find each other by name");
        return NULL;
    }
    if (member_is_set(settings, "Links")) {
        error_set(error, ERROR_INVALID,
                  "space cannot honour --link (Links): give the peer an alias");
        return NULL;
    }
    g_autofree char *id = docker_id_of(json_get_string(network, "id"));
    return json_pack("{s:s, s:O?, s:b}", "NetworkID", id, "Aliases",
                     json_object_get(settings, "Aliases"), "Internal",
                     native_has_flag(network, MARK_INTERNAL));
}

bool endpoints_are_closed(const json_t *endpoints)
{
    const char *name = NULL;
    json_t *endpoint = NULL;
    json_object_foreach ((json_t *)endpoints, name, endpoint)
        if (!json_get_bool(endpoint, "Internal"))
            return false;
    return true;
}
