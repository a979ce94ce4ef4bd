/* Containers as Docker describes and lists them. */
#include "base/cleanup.h"
#include "base/tool.h"
#include "docker/container/guest.h"
#include "docker/container/lifecycle.h"
#include "docker/container/mounts.h"
#include "docker/container/ports.h"
#include "docker/native.h"
#include "docker/routes.h"

/* A container at one moment. */
typedef struct {
    Container *container;
    ContainerState state;
    const char *status;
    const char *health; /* "none" if it has no check */
    json_t *service;    /* NULL unless it can add something to `state` */
} View;

static void view_clear(View *view)
{
    container_state_clear(&view->state);
    json_decref(view->service);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(View, view_clear)

static void note_health(Container *container, const char *health)
{
    g_mutex_lock(&container->lock);
    bool is_news = g_strcmp0(container->health, health) != 0;
    g_free(container->health);
    container->health = g_strdup(health);
    g_mutex_unlock(&container->lock);
    g_autofree char *action = g_strconcat("health_status: ", health, NULL);
    if (is_news && !g_str_equal(health, "starting"))
        container_event(container, action, NULL);
}

/* Most containers are described from memory: `docker exec` inspects one first. */
static View view_of(Client *client, Container *container)
{
    View view = {container, container_state(container), .health = "none"};
    view.status = container_state_name(&view.state);
    bool has_check = spec_has_health_check(container->spec) && view.state.started_at;
    bool is_running = view.state.status == CONTAINER_RUNNING;
    if ((has_check && is_running) || (spec_restarts(container->spec) && view.state.started_at))
        view.service =
            native_call(client, "GET", container->sandbox_id, MAIN_SERVICE_ROUTE, NULL, NULL);
    if (is_running && g_strcmp0(json_get_string(view.service, "state"), "restarting") == 0)
        view.status = "restarting";
    const char *health = json_get_string(json_object_get(view.service, "health"), "status");
    if (has_check)
        view.health = is_running ? health ?: "starting" : "unhealthy";
    if (has_check && is_running && health)
        note_health(container, health);
    return view;
}

static json_t *describe_health(const View *view)
{
    if (g_str_equal(view->health, "none"))
        return NULL;
    const json_t *health = json_object_get(view->service, "health");
    json_t *time = json_object_get(health, "checked_at");
    json_t *log = json_array();
    if (json_is_string(time))
        json_array_append_new(log, json_pack("{s:O, s:O, s:I, s:s}", "Start", time, "End", time,
                                             "ExitCode", json_get_int(health, "exit_code"),
                                             "Output", json_get_string(health, "output") ?: ""));
    return json_pack("{s:s, s:I, s:o}", "Status", view->health, "FailingStreak",
                     json_get_int(health, "failing_streak"), "Log", log);
}

/* `Pid` is 0: a client may take it for a process of its own machine, and kill it. */
static json_t *describe_state(const View *view)
{
    const ContainerState *state = &view->state;
    return json_pack(
        "{s:s, s:b, s:b, s:b, s:b, s:b, s:i, s:I, s:s, s:o, s:o, s:o*}", "Status", view->status,
        "Running", container_state_is_up(state), "Paused", state->status == CONTAINER_PAUSED,
        "Restarting", g_str_equal(view->status, "restarting"), "OOMKilled", state->is_oom_killed,
        "Dead", false, "Pid", 0, "ExitCode", container_state_is_up(state) ? 0 : state->exit_code,
        "Error", json_string_value(state->failure) ?: "", "StartedAt",
        docker_time(state->started_at), "FinishedAt", docker_time(state->finished_at), "Health",
        describe_health(view));
}

/* A container has no address that this machine or a peer could use. A client that runs in a
 * container itself, as testcontainers may, looks for published ports at the gateway. */
static json_t *describe_networks(const View *view)
{
    json_t *networks = json_object();
    const char *name = NULL;
    json_t *endpoint = NULL;
    json_object_foreach (view->state.networks, name, endpoint)
        json_object_set_new(networks, name,
                            json_pack("{s:O?, s:O?, s:o, s:s, s:s, s:s, s:s, s:i, s:n, s:n}",
                                      "NetworkID", json_object_get(endpoint, "NetworkID"),
                                      "Aliases", json_object_get(endpoint, "Aliases"), "DNSNames",
                                      guest_names_on(view->container,
                                                     json_string_value(view->state.name), endpoint),
                                      "EndpointID", view->container->id, "Gateway", "127.0.0.1",
                                      "IPAddress", "", "MacAddress", "", "IPPrefixLen", 0,
                                      "IPAMConfig", "Links"));
    return networks;
}

static json_t *name_of(const View *view)
{
    return json_sprintf("/%s", json_string_value(view->state.name));
}

static bool inspect_container(DockerCall *call, GError **error)
{
    g_autoptr(Container) container = container_find(call->name, error);
    if (!container)
        return false;
    g_auto(View) view = view_of(call->client, container);
    const ContainerSpec *spec = container->spec;
    json_t *arguments = spec_command(spec);
    json_t *program = json_incref(json_array_get(arguments, 0));
    json_array_remove(arguments, 0);
    json_t *json = json_pack(
        "{s:s, s:o, s:o, s:o, s:o, s:s, s:o, s:I, s:s, s:s, s:s, s:n, s:O, s:O, s:o}", "Id",
        container->id, "Created", docker_time(spec->created_at), "Path", program, "Args", arguments,
        "State", describe_state(&view), "Image", spec->image_id, "Name", name_of(&view),
        "RestartCount", json_get_int(view.service, "restarts"), "Driver", "space", "Platform",
        "linux", "LogPath", "", "ExecIDs", "HostConfig", spec->host_json, "Config",
        spec->config_json, "Mounts", mounts_describe(spec->mounts));
    json_object_set_new(json, "NetworkSettings",
                        json_pack("{s:s, s:O, s:s, s:s, s:o}", "SandboxID", container->sandbox_id,
                                  "Ports", view.state.ports, "IPAddress", "", "Gateway", "",
                                  "Networks", describe_networks(&view)));
    return docker_respond(call, 200, json);
}

/* ---- Listing. */

static char *describe_age(int64_t since)
{
    static const struct {
        int64_t length;
        const char *name;
    } units[] = {
        {HOURS(24), "day"}, {HOURS(1), "hour"}, {MINUTES(1), "minute"}, {SECONDS(1), "second"}};
    int64_t age = clock_now() - since;
    for (size_t i = 0; i < G_N_ELEMENTS(units); i++)
        if (age >= units[i].length)
            return g_strdup_printf("%" PRId64 " %s%s", age / units[i].length, units[i].name,
                                   age >= 2 * units[i].length ? "s" : "");
    return g_strdup("Less than a second");
}

static json_t *describe_status(const View *view)
{
    const ContainerState *state = &view->state;
    bool is_up = container_state_is_up(state);
    g_autofree char *age = describe_age(is_up ? state->started_at : state->finished_at);
    if (state->status == CONTAINER_CREATED)
        return json_string("Created");
    if (!is_up)
        return json_sprintf("Exited (%" PRId64 ") %s ago", state->exit_code, age);
    if (g_str_equal(view->status, "restarting"))
        return json_sprintf("Restarting (%" PRId64 ")", json_get_int(view->service, "exit_code"));
    if (state->status == CONTAINER_PAUSED)
        return json_sprintf("Up %s (Paused)", age);
    if (g_str_equal(view->health, "none"))
        return json_sprintf("Up %s", age);
    return json_sprintf("Up %s (%s%s)", age,
                        g_str_equal(view->health, "starting") ? "health: " : "", view->health);
}

static json_t *summarize(const View *view)
{
    const ContainerSpec *spec = view->container->spec;
    auto_json json_t *words = spec_command(spec);
    g_autoptr(GString) command = g_string_new(NULL);
    for (size_t i = 0; i < json_array_size(words); i++) {
        const char *word = json_string_value(json_array_get(words, i));
        g_string_append_printf(command, strchr(word, ' ') ? "%s'%s'" : "%s%s", i ? " " : "", word);
    }
    return json_pack("{s:s, s:[o], s:s, s:s, s:s, s:I, s:o, s:O?, s:s, s:o, s:{s:s}, s:{s:o}, s:o}",
                     "Id", view->container->id, "Names", name_of(view), "Image", spec->config.image,
                     "ImageID", spec->image_id, "Command", command->str, "Created",
                     spec->created_at / SECONDS(1), "Ports", ports_summarize(view->state.ports),
                     "Labels", spec->config.labels, "State", view->status, "Status",
                     describe_status(view), "HostConfig", "NetworkMode", spec->host.network_mode,
                     "NetworkSettings", "Networks", describe_networks(view), "Mounts",
                     mounts_describe(spec->mounts));
}

static bool is_on_network(const json_t *filters, const View *view)
{
    const char *name = NULL;
    json_t *endpoint = NULL;
    json_object_foreach (view->state.networks, name, endpoint)
        if (docker_filter_allows(filters, "network", name) ||
            docker_filter_allows(filters, "network", json_get_string(endpoint, "NetworkID")))
            return true;
    return !json_object_get(filters, "network");
}

static bool has_volume(const json_t *filters, const json_t *mounts)
{
    for (size_t i = 0; i < json_array_size(mounts); i++)
        if (docker_filter_allows(filters, "volume", mount_at(mounts, i).source) ||
            docker_filter_allows(filters, "volume", mount_at(mounts, i).target))
            return true;
    return !json_object_get(filters, "volume");
}

static bool is_wanted(const json_t *filters, const View *view)
{
    const ContainerSpec *spec = view->container->spec;
    auto_json json_t *name = name_of(view);
    g_autofree char *code = g_strdup_printf("%" PRId64, view->state.exit_code);
    return (docker_filter_matches(filters, "name", json_string_value(name)) ||
            docker_filter_matches(filters, "name", json_string_value(view->state.name))) &&
           docker_filter_allows(filters, "status", view->status) &&
           docker_filter_allows(filters, "health", view->health) &&
           docker_filter_allows(filters, "exited",
                                view->state.status == CONTAINER_EXITED ? code : NULL) &&
           docker_filter_allows(filters, "ancestor", spec->image_id) &&
           is_on_network(filters, view) && has_volume(filters, spec->mounts);
}

/* The filters that need no View. */
static bool may_be_wanted(const json_t *filters, const Container *container)
{
    const json_t *ids = json_object_get(filters, "id");
    bool has_id = json_array_size(ids) == 0;
    for (size_t i = 0; i < json_array_size(ids); i++)
        has_id |= g_str_has_prefix(container->id, json_string_value(json_array_get(ids, i)));
    const char *before = json_string_value(json_array_get(json_object_get(filters, "before"), 0));
    const char *since = json_string_value(json_array_get(json_object_get(filters, "since"), 0));
    return has_id && docker_filter_labels(filters, container->spec->config.labels) &&
           (!before || strcmp(container->sandbox_id, before) < 0) &&
           (!since || strcmp(container->sandbox_id, since) > 0);
}

/* Puts ids in place of the names of images, and of containers; sandboxes' ids sort by age. */
static bool resolve_filters(Client *client, json_t *filters, GError **error)
{
    json_t *images = json_object_get(filters, "ancestor");
    for (size_t i = 0; i < json_array_size(images); i++) {
        g_autoptr(DockerImage) image =
            image_find(client, json_string_value(json_array_get(images, i)), NULL);
        if (image)
            json_array_set_new(images, i, json_string(image->id));
    }
    for (const char *const *key = ARGV("before", "since"); *key; key++) {
        const char *text = json_string_value(json_array_get(json_object_get(filters, *key), 0));
        g_autoptr(Container) other = text ? container_find(text, error) : NULL;
        if (text && !other)
            return false;
        if (other)
            json_object_set_new(filters, *key, json_pack("[s]", other->sandbox_id));
    }
    return true;
}

static bool list_containers(DockerCall *call, GError **error)
{
    auto_json json_t *filters =
        docker_filters(call,
                       ARGV("id", "name", "label", "status", "health", "exited", "ancestor",
                            "network", "volume", "before", "since"),
                       error);
    int64_t limit = 0;
    if (!filters || !resolve_filters(call->client, filters, error) ||
        !docker_query_int(call, "limit", &limit, error))
        return false;
    bool takes_all = docker_query_flag(call, "all") || limit > 0 ||
                     json_object_get(filters, "status") || json_object_get(filters, "exited");
    g_autoptr(GPtrArray) containers = containers_refresh(call, error);
    json_t *items = containers ? json_array() : NULL;
    for (guint i = 0; containers && i < containers->len; i++) {
        if (!may_be_wanted(filters, containers->pdata[i]))
            continue;
        g_auto(View) view = view_of(call->client, containers->pdata[i]);
        if ((takes_all || container_state_is_up(&view.state)) && is_wanted(filters, &view))
            json_array_append_new(items, summarize(&view));
        if (limit > 0 && json_array_size(items) == (size_t)limit)
            break;
    }
    return docker_respond(call, 200, items);
}

const DockerRoute docker_inspect_routes[] = {
    {"GET", "/containers/json", list_containers},
    {"GET", "/containers/*/json", inspect_container},
    {0},
};
