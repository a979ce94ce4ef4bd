/* `docker top` and `docker stats`. */
#include "docker/container/container.h"
#include "docker/native.h"
#include "docker/routes.h"

#define COMMANDS_CGROUP "/sys/fs/cgroup/commands"
#define TOP_PROCESSES_MAX 1000
#define STATS_PERIOD SECONDS(1)

/* ---- Top. An image need not have `ps`, so this reads the guest's /proc, and trusts none of it. */

static GString *read_proc(Client *client, const Container *container, const char *pid,
                          const char *name)
{
    g_autofree char *path = g_strdup_printf("/proc/%s/%s", pid, name);
    return native_read(client, container->sandbox_id, path, NULL);
}

static json_t *status_field(const GString *status, const char *label)
{
    const char *line = strstr(status->str, label);
    return json_sprintf("%" PRIu64, line ? g_ascii_strtoull(line + strlen(label), NULL, 10) : 0);
}

/* NULL if it has ended meanwhile. */
static json_t *describe_process(Client *client, const Container *container, const char *pid)
{
    g_autoptr(GString) status = read_proc(client, container, pid, "status");
    g_autoptr(GString) command = status ? read_proc(client, container, pid, "cmdline") : NULL;
    if (!command)
        return NULL;
    for (size_t i = 0; i + 1 < command->len; i++)
        command->str[i] = g_ascii_iscntrl(command->str[i]) ? ' ' : command->str[i];
    return json_pack("[o, s, o, o]", status_field(status, "\nUid:"), pid,
                     status_field(status, "\nPPid:"), json_text(command->str));
}

static void add_processes(Client *client, const Container *container, const char *cgroup,
                          json_t *rows, int *budget)
{
    g_autofree char *path = g_strconcat(cgroup, "/cgroup.procs", NULL);
    g_autoptr(GString) text = native_read(client, container->sandbox_id, path, NULL);
    g_auto(GStrv) pids = g_strsplit(text ? text->str : "", "\n", -1);
    for (char **pid = pids; *pid && *budget > 0; pid++, --*budget)
        if (g_ascii_string_to_unsigned(*pid, 10, 1, INT32_MAX, NULL, NULL))
            json_array_append_new(rows, describe_process(client, container, *pid));
}

static bool get_top(DockerCall *call, GError **error)
{
    g_autoptr(Container) container = container_find(call->name, error);
    if (!container || !container_check_running(container, error))
        return false;
    auto_json json_t *listing =
        native_call(call->client, "POST", container->sandbox_id, "/files:list",
                    json_pack("{s:s, s:s}", "path", COMMANDS_CGROUP, "user", "root"), error);
    if (!listing)
        return false;
    const json_t *entries = json_object_get(listing, "entries");
    json_t *rows = json_array();
    int budget = TOP_PROCESSES_MAX;
    for (size_t i = 0; i < MIN(json_array_size(entries), TOP_PROCESSES_MAX); i++) {
        const json_t *entry = json_array_get(entries, i);
        if (g_strcmp0(json_get_string(entry, "file_type"), "directory") == 0)
            add_processes(call->client, container, json_get_string(entry, "path"), rows, &budget);
    }
    return docker_respond(call, 200,
                          json_pack("{s:[s, s, s, s], s:o}", "Titles", "UID", "PID", "PPID", "CMD",
                                    "Processes", rows));
}

/* ---- Stats. They are the VM's, as its host counts them. */

/* Clients divide the growth of the first by that of the second, and multiply by the third. */
static json_t *describe_cpu(const json_t *stats)
{
    return json_pack("{s:{s:I}, s:I, s:i}", "cpu_usage", "total_usage",
                     json_get_int(stats, "cpu_usage_usec") * 1000, "system_cpu_usage",
                     stats ? g_get_monotonic_time() * 1000 : 0, "online_cpus", 1);
}

static json_t *take_sample(Client *client, Container *container, const json_t *before)
{
    g_auto(ContainerState) state = container_state(container);
    auto_json json_t *stats =
        container_state_is_up(&state)
            ? native_call(client, "GET", container->sandbox_id, "/stats", NULL, NULL)
            : NULL;
    return json_pack(
        "{s:s, s:o, s:o, s:o, s:o, s:o, s:{s:I, s:I, s:{}}, s:{}, s:{}, s:{s:{s:I, s:I}}}", "id",
        container->id, "name", json_sprintf("/%s", json_string_value(state.name)), "read",
        docker_time(clock_now()), "preread",
        before ? json_incref(json_object_get(before, "read")) : docker_time(0), "cpu_stats",
        describe_cpu(stats), "precpu_stats",
        before ? json_incref(json_object_get(before, "cpu_stats")) : describe_cpu(NULL),
        "memory_stats", "usage", json_get_int(stats, "memory_current"), "limit",
        json_get_int(stats, "memory_max"), "stats", "pids_stats", "blkio_stats", "networks", "eth0",
        "rx_bytes", json_get_int(stats, "network_rx_bytes"), "tx_bytes",
        json_get_int(stats, "network_tx_bytes"));
}

/* False if the client or the container has gone. */
static bool await_next_sample(const DockerCall *call, Container *container, Waiter *waiter)
{
    Deadline next = deadline_in(STATS_PERIOD);
    while (waiter_wait(waiter, call->http, next))
        continue;
    g_auto(ContainerState) state = container_state(container);
    return deadline_poll_ms(next) == 0 && state.status != CONTAINER_REMOVED;
}

static bool get_stats(DockerCall *call, GError **error)
{
    g_autofree char *mode = docker_query(call, "stream");
    bool streams = !mode || docker_query_flag(call, "stream");
    g_autoptr(Container) container = container_find(call->name, error);
    g_autoptr(Waiter) waiter = container ? waiter_new(&container->changes, error) : NULL;
    if (!waiter)
        return false;
    auto_json json_t *sample = take_sample(call->client, container, NULL);
    if (!streams && !docker_query_flag(call, "one-shot") &&
        await_next_sample(call, container, waiter))
        return docker_respond(call, 200, take_sample(call->client, container, sample));
    if (!streams)
        return docker_respond(call, 200, g_steal_pointer(&sample));
    while (docker_stream_line(call, json_incref(sample), error)) {
        if (!await_next_sample(call, container, waiter))
            return http_respond_end(call->http, error);
        auto_json json_t *before = sample;
        sample = take_sample(call->client, container, before);
    }
    return false;
}

const DockerRoute docker_monitor_routes[] = {
    {"GET", "/containers/*/top", get_top},
    {"GET", "/containers/*/stats", get_stats},
    {0},
};
