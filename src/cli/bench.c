#include "base/cleanup.h"
#include "base/json.h"
#include "base/tool.h"
#include "cli/common/new_sandbox.h"
#include "cli/common/usage.h"
#include "cli/verbs.h"
#include "client/client.h"
#include "client/operation.h"

#include <string.h>

#define BURST_SIZE_MAX 1000
#define ECHO "echo hi"
#define TRANSFER_MIB 64
#define TRANSFER_SIZE ((size_t)TRANSFER_MIB << 20)
#define FORK_COUNT 10
#define WARM_UP_COMMANDS 2
#define TAIL_SIZE 1024

/* ---- Samples, by name. A name ends with its unit: _ms, _mib_s or _count. */

static GMutex lock;
static json_t *by_name;

/* Safe from any thread. */
static void samples_add(const char *name, double value)
{
    SCOPE_LOCK(&lock);
    if (!by_name)
        by_name = json_object();
    if (!json_object_get(by_name, name))
        json_object_set_new(by_name, name, json_array());
    json_array_append_new(json_object_get(by_name, name), json_real(value));
}

/* Adds the milliseconds since `start`, a time of the monotonic clock. */
static void samples_add_since(const char *name, int64_t start)
{
    samples_add(name, (double)(g_get_monotonic_time() - start) / 1000);
}

static int compare_values(const void *left, const void *right)
{
    double one = *(const double *)left;
    double other = *(const double *)right;
    return (one > other) - (one < other);
}

/* By nearest rank, so that each figure is one that was measured. */
static double percentile(const GArray *sorted, guint percent)
{
    return g_array_index(sorted, double, MAX((sorted->len * percent + 99) / 100, 1) - 1);
}

/* [{name, count, min, p50, p90, p99, max, samples}], in the order first measured. */
static json_t *samples_summarize(void)
{
    json_t *rows = json_array();
    const char *name = NULL;
    json_t *values = NULL;
    json_object_foreach (by_name, name, values) {
        g_autoptr(GArray) sorted = g_array_new(FALSE, FALSE, sizeof(double));
        for (size_t i = 0; i < json_array_size(values); i++)
            g_array_append_vals(sorted, &(double){json_real_value(json_array_get(values, i))}, 1);
        g_array_sort(sorted, compare_values);
        json_array_append_new(rows,
                              json_pack("{s:s, s:i, s:f, s:f, s:f, s:f, s:f, s:O}", "name", name,
                                        "count", (int)sorted->len, "min", percentile(sorted, 0),
                                        "p50", percentile(sorted, 50), "p90",
                                        percentile(sorted, 90), "p99", percentile(sorted, 99),
                                        "max", percentile(sorted, 100), "samples", values));
    }
    return rows;
}

/* ---- What can be measured, all through the public API. */

typedef struct {
    Client *client;
    const json_t *create; /* the body of a create */
    int burst_size;
} Bench;

typedef struct {
    const char *name; /* NULL ends the table */
    /* Takes one round of samples in a sandbox, which it leaves running. */
    bool (*measure)(const Bench *bench, const char *sandbox_id, GError **error);
    bool is_default;
} Scenario;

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

/* Keeps an error that there already is. */
static bool bench_delete(const Bench *bench, const char *sandbox_id, GError **error)
{
    auto_json json_t *operation =
        operation_run(bench->client, "DELETE", sandbox_id, "", NULL, *error ? NULL : error);
    return !*error;
}

/* Creates a sandbox and runs its first command. With a `prefix`, records the times under it. */
static char *bench_create(const Bench *bench, const char *prefix, GError **error)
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

/* A small host refuses some, which is a finding and no failure. */
static void excuse_refusals(Racer *racers, int count)
{
    int refused = 0;
    for (int i = 0; i < count; i++)
        refused += error_is(racers[i].error, ERROR_CAPACITY);
    if (refused == 0 || refused == count)
        return;
    output_note("the server had room for only %d of the burst's %d sandboxes", count - refused,
                count);
    samples_add("burst_refused_count", refused);
    for (int i = 0; i < count; i++)
        if (error_is(racers[i].error, ERROR_CAPACITY))
            g_clear_error(&racers[i].error);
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
    excuse_refusals(racers, bench->burst_size);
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

static const Scenario bench_scenarios[] = {
    {"command", measure_command, true}, {"checkpoint", measure_checkpoint, true},
    {"suspend", measure_suspend, true}, {"fork", measure_fork},
    {"output", measure_output},         {"files", measure_files},
    {"burst", measure_burst},           {0},
};

/* ---- The verb. */

static int rounds = 10;
static int rest_ms = 1000;
static int burst_size = 100;
static char *chosen;
static gboolean shows_phases;

static const GOptionEntry options[] = {
    {"rounds", 'n', 0, G_OPTION_ARG_INT, &rounds, "Each makes one sandbox (default: 10)", "N"},
    {"rest", 0, 0, G_OPTION_ARG_INT, &rest_ms,
     "Between rounds, for pools to refill (default: 1000)", "MS"},
    OPTION_TEXT(
        "measure", 0, &chosen, "LIST",
        "Of create, command, checkpoint, suspend (the default), fork, output, files, burst"),
    {"burst-size", 0, 0, G_OPTION_ARG_INT, &burst_size, "Creates at once (default: 100)", "N"},
    OPTION_FLAG("phases", 0, &shows_phases, "Show the phases of each operation too"),
    OPTION_FLAG("json", 0, &listing_style.as_json, "Print JSON, with every sample"),
    {0},
};

static bool choose(GPtrArray *scenarios, GError **error)
{
    g_auto(GStrv) names = g_strsplit(chosen ? chosen : "", ",", -1);
    guint known = g_strv_contains((const char **)names, "create"); /* always measured */
    for (const Scenario *scenario = bench_scenarios; scenario->name; scenario++)
        if (chosen ? g_strv_contains((const char **)names, scenario->name) : scenario->is_default)
            g_ptr_array_add(scenarios, (void *)scenario);
    if (chosen && known + scenarios->len != g_strv_length(names))
        return fail(error, ERROR_INVALID, "--measure has a name that is unknown or repeated");
    if (rounds < 1 || rest_ms < 0 || burst_size < 1 || burst_size > BURST_SIZE_MAX)
        return fail(error, ERROR_INVALID,
                    "--rounds must be above 0, --rest not below, and --burst-size from 1 to %d",
                    BURST_SIZE_MAX);
    return true;
}

/* Returns the sandbox as it was last seen. */
static json_t *run_round(const Bench *bench, const GPtrArray *scenarios, GError **error)
{
    g_autofree char *id = bench_create(bench, "", error);
    if (!id)
        return NULL;
    for (guint i = 0; !*error && i < scenarios->len; i++)
        ((const Scenario *)scenarios->pdata[i])->measure(bench, id, error);
    auto_json json_t *sandbox = *error ? NULL : client_get_sandbox(bench->client, id, error);
    return bench_delete(bench, id, error) ? g_steal_pointer(&sandbox) : NULL;
}

static char *cell_figure(const json_t *value)
{
    return g_strdup_printf("%.1f", json_number_value(value));
}

static void report(const json_t *sandbox)
{
    static const Column columns[] = {
        {"MEASURE", "name"},         {"N", "count"},
        {"MIN", "min", cell_figure}, {"P50", "p50", cell_figure},
        {"P90", "p90", cell_figure}, {"P99", "p99", cell_figure},
        {"MAX", "max", cell_figure}, {0},
    };
    auto_json json_t *rows = samples_summarize();
    for (size_t i = json_array_size(rows); !shows_phases && i > 0; i--)
        if (strchr(json_get_string(json_array_get(rows, i - 1), "name"), '/'))
            json_array_remove(rows, i - 1);
    auto_json json_t *result =
        json_pack("{s:s?, s:s?, s:O}", "runtime", json_get_string(sandbox, "runtime"),
                  "accelerator", json_get_string(sandbox, "accelerator"), "results", rows);
    if (listing_style.as_json) {
        output_json(result);
        return;
    }
    output_note("runtime %s, accelerator %s", json_get_string(result, "runtime"),
                json_get_string(result, "accelerator"));
    output_listing(&listing_style, columns, rows);
}

static bool run_bench(Client *client, G_GNUC_UNUSED char **arguments, GError **error)
{
    g_autoptr(GPtrArray) scenarios = g_ptr_array_new();
    /* Temporary, so that the server deletes what an interrupted run leaves. */
    auto_json json_t *create = new_sandbox_request(client, true, error);
    /* The first request opens the connection, which is not what is measured. */
    if (!create || !choose(scenarios, error) ||
        !client_do(client, "GET", "/v1/sandboxes?limit=1", NULL, error))
        return false;
    auto_json json_t *sandbox = NULL;
    for (int round = 0; round < rounds; round++) {
        g_usleep(round ? (gulong)MILLISECONDS(rest_ms) : 0);
        json_decref(sandbox);
        sandbox = run_round(&(Bench){client, create, burst_size}, scenarios, error);
        if (!sandbox)
            return false;
    }
    report(sandbox);
    return true;
}

int verb_bench(char **argv)
{
    const Usage usage = {"", "Measures a deployment through its API, and prints percentiles.", 0, 0,
                         OPTION_TABLES(options, new_sandbox_options, sandbox_setting_options)};
    return usage_run(&usage, argv, run_bench);
}
