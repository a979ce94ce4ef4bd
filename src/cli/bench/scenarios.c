#include "cli/bench/scenarios.h"

#include "base/tool.h"
#include "cli/bench/samples.h"
#include "client/operation.h"

#include <string.h>

#define ECHO "echo hi"
#define TRANSFER_MIB 64
#define TRANSFER_SIZE ((size_t)TRANSFER_MIB << 20)
#define FORK_COUNT 10
#define WARM_UP_COMMANDS 2
#define TAIL_SIZE 1024

static bool keep_tail(const char *bytes, size_t size, void *data, G_GNUC_UNUSED GError **error)
{
    GString *tail = data;
    g_string_append_len(tail, bytes + size - MIN(size, TAIL_SIZE), (gssize)MIN(size, TAIL_SIZE));
    g_string_erase(tail, 0, (gssize)(tail->len - MIN(tail->len, TAIL_SIZE)));
    return true;
}

/* Reads the events to their end, and looks only at the last of them. */
static bool run_command(const Bench *bench, const char *id, const char *script, GError **error)
{
    g_autofree char *path = client_path("/v1/sandboxes/%s/commands", id);
    auto_json json_t *body = json_pack("{s:[s, s, s]}", "command", "sh", "-c", script);
    g_autoptr(GString) tail = g_string_new(NULL);
    auto_json json_t *result = client_send(
        bench->client,
        &(ClientRequest){"POST", path, body, .headers = ARGV("Accept: text/event-stream"),
                         .download = keep_tail, .data = tail},
        error);
    return result && (g_regex_match_simple("\"exit_code\": ?0\\b", tail->str, G_REGEX_RAW, 0) ||
                      fail(error, ERROR_INTERNAL, "`%s` failed: %s", script, tail->str));
}

static void add_time(const char *prefix, const char *name, int64_t start)
{
    g_autofree char *full_name = g_strconcat(prefix, name, NULL);
    if (prefix)
        samples_add_since(full_name, start);
}

static void add_phases(const char *prefix, const char *verb, const json_t *operation)
{
    const char *phase = NULL;
    json_t *microseconds = NULL;
    json_object_foreach (json_object_get(operation, "phases"), phase, microseconds) {
        g_autofree char *name = g_strdup_printf("%s%s/%s_ms", prefix ? prefix : "", verb, phase);
        if (prefix)
            samples_add(name, json_number_value(microseconds) / 1000);
    }
}

bool bench_delete(const Bench *bench, const char *sandbox_id, GError **error)
{
    auto_json json_t *operation =
        operation_run(bench->client, "DELETE", sandbox_id, "", NULL, *error ? NULL : error);
    return !*error;
}

char *bench_create(const Bench *bench, const char *prefix, GError **error)
{
    int64_t start = g_get_monotonic_time();
    auto_json json_t *accepted =
        operation_start(bench->client, "POST", "/v1/sandboxes", bench->create, error);
    auto_json json_t *operation =
        accepted ? client_operation_wait(bench->client, accepted, error) : NULL;
    const char *id = json_get_string(accepted, "sandbox_id");
    if (!operation)
        return NULL;
    add_time(prefix, "create_ms", start);
    if (!run_command(bench, id, ECHO, error)) {
        bench_delete(bench, id, error);
        return NULL;
    }
    add_time(prefix, "first_command_ms", start);
    add_phases(prefix, "create", operation);
    return g_strdup(id);
}

static bool measure_command(const Bench *bench, const char *id, GError **error)
{
    int64_t start = 0;
    for (int i = 0; i <= WARM_UP_COMMANDS; i++) {
        start = g_get_monotonic_time();
        if (!run_command(bench, id, ECHO, error))
            return false;
    }
    samples_add_since("command_ms", start);
    return true;
}

static bool add_rate(const char *name, int64_t start)
{
    samples_add(name, TRANSFER_MIB * 1e6 / (double)(g_get_monotonic_time() - start));
    return true;
}

static bool measure_output(const Bench *bench, const char *id, GError **error)
{
    int64_t start = g_get_monotonic_time();
    return run_command(bench, id,
                       "dd if=/dev/zero bs=1M status=none count=" G_STRINGIFY(TRANSFER_MIB),
                       error) &&
           add_rate("output_mib_s", start);
}

static ssize_t give_bytes(void *buffer, size_t size, void *data, G_GNUC_UNUSED GError **error)
{
    size_t *sent = data;
    size_t count = MIN(size, TRANSFER_SIZE - *sent);
    memset(buffer, 'x', count);
    *sent += count;
    return (ssize_t)count;
}

static bool count_bytes(G_GNUC_UNUSED const char *bytes, size_t size, void *data,
                        G_GNUC_UNUSED GError **error)
{
    *(size_t *)data += size;
    return true;
}

static bool transfer(const Bench *bench, ClientRequest request, const char *name, GError **error)
{
    size_t moved = 0;
    request.data = &moved;
    int64_t start = g_get_monotonic_time();
    auto_json json_t *result = client_send(bench->client, &request, error);
    return result &&
           (moved == TRANSFER_SIZE || fail(error, ERROR_INTERNAL, "only %zu bytes moved", moved)) &&
           add_rate(name, start);
}

static bool measure_files(const Bench *bench, const char *id, GError **error)
{
    g_autofree char *path = client_path("/v1/sandboxes/%s/files/content?path=%s", id, "/tmp/bench");
    return transfer(bench, (ClientRequest){"PUT", path, .upload = give_bytes}, "upload_mib_s",
                    error) &&
           transfer(bench, (ClientRequest){"GET", path, .download = count_bytes}, "download_mib_s",
                    error);
}

static json_t *act(const Bench *bench, const char *id, const char *verb, const json_t *body,
                   GError **error)
{
    g_autofree char *suffix = g_strconcat(":", verb, NULL);
    int64_t start = g_get_monotonic_time();
    json_t *operation = operation_run(bench->client, "POST", id, suffix, body, error);
    if (operation) {
        add_time(verb, "_ms", start);
        add_phases("", verb, operation);
    }
    return operation;
}

static bool measure_checkpoint(const Bench *bench, const char *id, GError **error)
{
    auto_json json_t *operation = act(bench, id, "checkpoint", NULL, error);
    const char *snapshot_id = json_get_string(json_object_get(operation, "result"), "snapshot_id");
    g_autofree char *path = snapshot_id ? client_path("/v1/snapshots/%s", snapshot_id) : NULL;
    return operation && (!path || client_do(bench->client, "DELETE", path, NULL, error));
}

static bool measure_suspend(const Bench *bench, const char *id, GError **error)
{
    auto_json json_t *suspended = act(bench, id, "suspend", NULL, error);
    auto_json json_t *woken = suspended ? act(bench, id, "wake", NULL, error) : NULL;
    return woken != NULL;
}

static bool measure_fork(const Bench *bench, const char *id, GError **error)
{
    auto_json json_t *body = json_pack("{s:i}", "count", FORK_COUNT);
    auto_json json_t *operation = act(bench, id, "fork", body, error);
    json_t *children = json_object_get(json_object_get(operation, "result"), "results");
    for (size_t i = 0; i < json_array_size(children); i++) {
        const char *child = json_get_string(json_array_get(children, i), "sandbox_id");
        if (child)
            bench_delete(bench, child, error);
        else if (!*error)
            error_set(error, ERROR_CAPACITY, "the fork could not make every child");
    }
    return !*error;
}

typedef struct {
    Bench bench;
    GThread *thread;
    char *sandbox_id;
    GError *error;
} Racer;

static void *race(void *data)
{
    Racer *racer = data;
    racer->sandbox_id = bench_create(&racer->bench, "burst_", &racer->error);
    return NULL;
}

static bool measure_burst(const Bench *bench, G_GNUC_UNUSED const char *id, GError **error)
{
    g_autofree Racer *racers = g_new0(Racer, bench->burst_size);
    Racer *end = racers + bench->burst_size;
    int64_t start = g_get_monotonic_time();
    for (Racer *racer = racers; racer < end; racer++) {
        racer->bench = (Bench){client_copy(bench->client), bench->create};
        racer->thread = g_thread_new("burst", race, racer);
    }
    for (Racer *racer = racers; racer < end; racer++)
        g_thread_join(racer->thread);
    samples_add_since("burst_all_ms", start);
    for (Racer *racer = racers; racer < end; racer++) {
        if (racer->sandbox_id)
            bench_delete(bench, racer->sandbox_id, error);
        if (racer->error)
            g_propagate_error(*error ? NULL : error, racer->error);
        g_free(racer->sandbox_id);
        client_free(racer->bench.client);
    }
    return !*error;
}

const Scenario bench_scenarios[] = {
    {"command", measure_command, true}, {"checkpoint", measure_checkpoint, true},
    {"suspend", measure_suspend, true}, {"fork", measure_fork},
    {"output", measure_output},         {"files", measure_files},
    {"burst", measure_burst},           {0},
};
