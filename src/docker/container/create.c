#include "base/id.h"
#include "docker/container/guest.h"
#include "docker/container/mounts.h"
#include "docker/container/ports.h"
#include "docker/container/record.h"
#include "docker/container/volumes.h"
#include "docker/members.h"
#include "docker/native.h"
#include "docker/network.h"
#include "docker/routes.h"

typedef struct {
    const DockerCall *call;
    const char *name;
    DockerImage *image;
    ContainerSpec *spec;
    json_t *endpoints, *warnings;
} Draft;

static void draft_clear(Draft *draft)
{
    codec_free(draft->image);
    codec_free(draft->spec);
    json_decref(draft->endpoints);
    json_decref(draft->warnings);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Draft, draft_clear)

static bool check_platform(const DockerCall *call, GError **error)
{
    g_autofree char *platform = docker_query(call, "platform");
    return !platform ||
           g_regex_match_simple("^(linux|(linux/)?(amd64|x86_64)(/v[0-9])?)\\z", platform,
                                G_REGEX_CASELESS, 0) ||
           fail(error, ERROR_INVALID, "space runs only linux/amd64, and not %s", platform);
}

/* For a create's body, or one of its endpoints. */
static void warn_of_addressing(const Draft *draft, const json_t *settings)
{
    static const char *const options[][2] = {{"MacAddress", "--mac-address"},
                                             {"Domainname", "--domainname"}};
    for (size_t i = 0; i < G_N_ELEMENTS(options); i++)
        if (member_is_set(settings, options[i][0]))
            json_array_add_once(draft->warnings,
                                json_sprintf("%s has no effect: containers find each other by name "
                                             "or --network-alias",
                                             options[i][1]));
}

static bool add_endpoint(Draft *draft, const char *text, const json_t *settings, GError **error)
{
    auto_json json_t *network =
        docker_network_find(draft->call, g_str_equal(text, "default") ? "bridge" : text, error);
    /* The CLI takes a 404 for a missing image, and pulls. */
    if (error_is(*error, ERROR_NOT_FOUND))
        (*error)->code = ERROR_INVALID;
    warn_of_addressing(draft, settings);
    const char *name = json_get_string(network, "name");
    return name && (json_object_get(draft->endpoints, name) ||
                    json_object_set_new(draft->endpoints, name,
                                        endpoint_new(network, settings, error)) == 0);
}

static bool read_endpoints(Draft *draft, GError **error)
{
    const char *mode = draft->spec->host.network_mode;
    if (draft->spec->config.is_network_disabled || g_str_equal(mode, "none"))
        return add_endpoint(draft, "none", NULL, error);
    json_t *given =
        json_object_get(json_object_get(draft->call->body, "NetworkingConfig"), "EndpointsConfig");
    const char *text = NULL;
    json_t *settings = NULL;
    json_object_foreach (given, text, settings)
        if (!add_endpoint(draft, text, settings, error))
            return false;
    return json_object_get(draft->endpoints, mode) ||
           (g_str_equal(mode, "bridge") && json_object_size(given) > 0) ||
           add_endpoint(draft, mode, NULL, error);
}

/* CONTAINER[:ro|:rw] */
static bool inherit_mounts(const char *text, json_t *inherited, GError **error)
{
    g_autofree char *name = g_strndup(text, strcspn(text, ":"));
    g_autoptr(Container) other = container_find(name, NULL);
    if (!other || other->is_unverified)
        return fail(error, ERROR_INVALID, "--volumes-from: no container %s of this API key", name);
    for (size_t i = 0; i < json_array_size(other->spec->mounts); i++) {
        Mount mount = mount_at(other->spec->mounts, i);
        mount.is_read_only |= g_str_has_suffix(text, ":ro");
        mount.skips_image_files = true;
        mount.is_anonymous = false;
        if (mount_is(&mount, MOUNT_BIND))
            mount.source = mount.real_path;
        if (!mount_is(&mount, MOUNT_TMPFS))
            json_array_append_new(inherited, mount_encode(&mount));
    }
    return true;
}

static bool read_mounts(const Draft *draft, GError **error)
{
    auto_json json_t *inherited = json_array();
    const json_t *others = draft->spec->host.volumes_from;
    for (size_t i = 0; i < json_array_size(others); i++)
        if (!inherit_mounts(json_string_value(json_array_get(others, i)), inherited, error))
            return false;
    return mounts_parse(draft->spec, inherited, draft->warnings, error);
}

static void warn_of_extra_hosts(const Draft *draft)
{
    const json_t *hosts = draft->spec->host.extra_hosts;
    for (size_t i = 0; i < json_array_size(hosts); i++) {
        const char *text = json_string_value(json_array_get(hosts, i));
        const char *address = strpbrk(text, ":=");
        if (!address || !g_hostname_is_ip_address(address + 1))
            json_array_append_new(
                draft->warnings,
                json_sprintf("--add-host %s has no effect: a container cannot reach this machine",
                             text));
    }
}

static bool read_request(Draft *draft, GError **error)
{
    const DockerCall *call = draft->call;
    if (!json_get_string(call->body, "Image") || !member_is_set(call->body, "Image"))
        return fail(error, ERROR_INVALID, "no image was given");
    draft->image = image_find(call->client, json_get_string(call->body, "Image"), error);
    draft->spec =
        draft->image ? spec_from_request(call->body, draft->image, draft->warnings, error) : NULL;
    auto_json json_t *ports = draft->spec ? ports_wanted(draft->spec, error) : NULL;
    if (!ports)
        return false;
    warn_of_extra_hosts(draft);
    warn_of_addressing(draft, call->body);
    return read_endpoints(draft, error) && read_mounts(draft, error);
}

static json_t *sandbox_request(const Draft *draft, json_t *policy)
{
    const DockerSettings *settings = draft->call->settings;
    const ContainerSpec *spec = draft->spec;
    json_t *env = variables_from_list(json_object_get(draft->call->body, "Env"));
    if (*spec->config.hostname && !json_object_get(env, "HOSTNAME"))
        json_object_set_new(env, "HOSTNAME", json_string(spec->config.hostname));
    return json_pack("{s:s, s:s, s:o, s:o, s:o, s:O, s:o, s:{}}", "template",
                     draft->image->reference, "name", draft->name, "env", env, "metadata",
                     native_metadata(settings, NULL, NULL), "resources",
                     spec_resources(spec, settings->resources), "network_policy", policy,
                     "volume_mounts", mounts_for_sandbox(spec->mounts), "auto_lifecycle");
}

static Container *make_container(Draft *draft, GError **error)
{
    const DockerCall *call = draft->call;
    auto_json json_t *mounts = json_incref(draft->spec->mounts);
    auto_json json_t *policy = guest_policy(call->settings, draft->endpoints);
    auto_json json_t *request = container_volumes_make(call, mounts, draft->image, error)
                                    ? sandbox_request(draft, policy)
                                    : NULL;
    g_autofree char *sandbox_id = request ? native_create(call->client, request, error) : NULL;
    if (sandbox_id) {
        g_autoptr(Container) container =
            container_new(call->settings, sandbox_id, g_steal_pointer(&draft->spec), draft->name);
        container_set(container, &container->state.networks, json_incref(draft->endpoints));
        if (guest_take_policy(call->client, container, policy, error) &&
            guest_join_networks(call->client, container, draft->endpoints, error) &&
            record_save(call->client, container, error))
            return g_steal_pointer(&container);
        native_operate(call->client, "DELETE", sandbox_id, "", NULL, NULL);
    }
    container_volumes_remove_anonymous(call->client, mounts);
    return NULL;
}

static bool create_container(DockerCall *call, GError **error)
{
    g_autofree char *given = docker_query(call, "name");
    g_autofree char *suffix = random_hex(5);
    g_autofree char *name =
        given ? g_strdup(given + (*given == '/')) : g_strconcat("space_", suffix, NULL);
    g_auto(Draft) draft = {call, name, .endpoints = json_object(), .warnings = json_array()};
    if (!check_platform(call, error) || !read_request(&draft, error) ||
        !container_name_reserve(name, error))
        return false;
    g_autoptr(Container) container = make_container(&draft, error);
    if (!container) {
        container_name_release(name);
        return false;
    }
    containers_add(container);
    container_event(container, "create", NULL);
    return docker_respond(call, 201,
                          json_pack("{s:s, s:O}", "Id", container->id, "Warnings", draft.warnings));
}

const DockerRoute docker_create_routes[] = {
    {"POST", "/containers/create", create_container, DOCKER_JSON},
    {0},
};
