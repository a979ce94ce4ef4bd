/* The routes that change a container, or wait for a change. */
#include "base/cleanup.h"
#include "base/tool.h"
#include "docker/container/guest.h"
#include "docker/container/lifecycle.h"
#include "docker/container/record.h"
#include "docker/routes.h"
#include "model/service.h"

#include <signal.h>

static bool start_container(DockerCall *call, GError **error)
{
    g_autoptr(Container) container = container_find(call->name, error);
    bool has_changed = false;
    return container && container_start(call->client, container, &has_changed, error) &&
           docker_respond_empty(call, has_changed ? 204 : 304);
}

static bool read_signal(const DockerCall *call, int64_t *ret, GError **error)
{
    g_autofree char *text = docker_query(call, "signal");
    return !text || signal_parse(text, ret, error);
}

static bool end_container(DockerCall *call, bool restarts, GError **error)
{
    int64_t seconds = INT64_MIN;
    StopOptions options = {0};
    g_autoptr(Container) container = container_find(call->name, error);
    if (!container || !read_signal(call, &options.signal, error) ||
        !docker_query_int(call, "t", &seconds, error))
        return false;
    options.seconds = seconds == INT64_MIN ? NULL : &seconds;
    bool has_changed = true;
    return (restarts ? container_restart(call->client, container, options, error)
                     : container_stop(call->client, container, options, &has_changed, error)) &&
           docker_respond_empty(call, has_changed ? 204 : 304);
}

static bool stop_container(DockerCall *call, GError **error)
{
    return end_container(call, false, error);
}

static bool restart_container(DockerCall *call, GError **error)
{
    return end_container(call, true, error);
}

static bool kill_container(DockerCall *call, GError **error)
{
    int64_t signal = SIGKILL;
    g_autoptr(Container) container = container_find(call->name, error);
    return container && read_signal(call, &signal, error) &&
           container_kill(call->client, container, (int)signal, error) &&
           docker_respond_empty(call, 204);
}

static bool set_paused(DockerCall *call, bool pauses, GError **error)
{
    g_autoptr(Container) container = container_find(call->name, error);
    return container && container_pause(call->client, container, pauses, error) &&
           docker_respond_empty(call, 204);
}

static bool pause_container(DockerCall *call, GError **error)
{
    return set_paused(call, true, error);
}

static bool unpause_container(DockerCall *call, GError **error)
{
    return set_paused(call, false, error);
}

static bool remove_container(DockerCall *call, GError **error)
{
    int flags = (docker_query_flag(call, "force") ? REMOVE_FORCE : 0) |
                (docker_query_flag(call, "v") ? REMOVE_VOLUMES : 0);
    if (docker_query_flag(call, "link"))
        return fail(error, ERROR_INVALID, "space has no links between containers");
    g_autoptr(Container) container = container_find(call->name, error);
    return container && container_remove(call->client, container, flags, error) &&
           docker_respond_empty(call, 204);
}

static bool rename_container(DockerCall *call, GError **error)
{
    g_autofree char *given = docker_query(call, "name");
    const char *name = given ? given + (*given == '/') : "";
    g_autoptr(Container) container = container_find(call->name, error);
    if (!container)
        return false;
    SCOPE_LOCK(&container->transition);
    if (!container_check_present(container, error) || !container_name_reserve(name, error))
        return false;
    auto_json json_t *old = json_incref(container->state.name);
    container_set(container, &container->state.name, json_string(name));
    if (!record_save(call->client, container, error)) {
        container_set(container, &container->state.name, json_incref(old));
        container_name_release(name);
        return false;
    }
    containers_add(container);
    container_name_release(json_string_value(old));
    container_event(container, "rename",
                    json_pack("{s:o}", "oldName", json_sprintf("/%s", json_string_value(old))));
    return guest_join_networks(call->client, container, container->state.networks, error) &&
           docker_respond_empty(call, 204);
}

static bool is_wait_over(const char *condition, const ContainerState *first,
                         const ContainerState *now)
{
    if (now->status == CONTAINER_REMOVED || g_str_equal(condition, "removed"))
        return now->status == CONTAINER_REMOVED;
    return now->exit_count != first->exit_count ||
           (g_str_equal(condition, "not-running") && !container_state_is_up(now));
}

static bool wait_for_container(DockerCall *call, GError **error)
{
    g_autofree char *given = docker_query(call, "condition");
    const char *condition = given ? given : "not-running";
    if (!g_strv_contains(ARGV("not-running", "next-exit", "removed"), condition))
        return fail(error, ERROR_INVALID, "invalid condition: \"%s\"", condition);
    g_autoptr(Container) container = container_find(call->name, error);
    g_autoptr(Waiter) waiter = container ? waiter_new(&container->changes, error) : NULL;
    if (!waiter)
        return false;
    g_auto(ContainerState) first = container_state(container);
    /* The CLI starts the container only once it has this head. */
    if (!docker_stream_line(call, NULL, error))
        return false;
    do {
        g_auto(ContainerState) now = container_state(container);
        if (is_wait_over(condition, &first, &now))
            return docker_stream_line(call, json_pack("{s:I}", "StatusCode", now.exit_code),
                                      error) &&
                   http_respond_end(call->http, error);
    } while (waiter_wait(waiter, call->http, DEADLINE_NEVER));
    return true;
}

static bool prune_containers(DockerCall *call, GError **error)
{
    int64_t until = 0;
    auto_json json_t *filters = docker_filters(call, ARGV("label", "label!", "until"), error);
    if (!filters || !docker_filter_until(filters, &until, error))
        return false;
    g_autoptr(GPtrArray) containers = containers_list();
    json_t *deleted = json_array();
    for (guint i = 0; i < containers->len; i++) {
        Container *container = containers->pdata[i];
        if (container->spec->created_at < until &&
            docker_filter_labels(filters, container->spec->config.labels) &&
            container_remove(call->client, container, 0, NULL))
            json_array_append_new(deleted, json_string(container->id));
    }
    return docker_respond(
        call, 200, json_pack("{s:o, s:i}", "ContainersDeleted", deleted, "SpaceReclaimed", 0));
}

const DockerRoute docker_action_routes[] = {
    {"POST", "/containers/prune", prune_containers},
    {"POST", "/containers/*/start", start_container, DOCKER_JSON},
    {"POST", "/containers/*/stop", stop_container},
    {"POST", "/containers/*/restart", restart_container},
    {"POST", "/containers/*/kill", kill_container},
    {"POST", "/containers/*/pause", pause_container},
    {"POST", "/containers/*/unpause", unpause_container},
    {"POST", "/containers/*/rename", rename_container},
    {"POST", "/containers/*/wait", wait_for_container},
    {"DELETE", "/containers/*", remove_container},
    {0},
};
