/* Metrics and logs. Neither is activity, or wakes a sandbox. */
#include "api/e2b/reply.h"
#include "api/e2b/sandbox.h"
#include "control/guest/agent.h"

#define SAMPLE_TIME MILLISECONDS(200)
#define END_SLACK_SECONDS 5 /* a client's "until now" has passed by the time that we look */
#define LOG_LINES_MAX 1000

static json_t *sample(const char *sandbox_id, GError **error)
{
    GuestMetrics before;
    GuestMetrics now;
    if (!agent_metrics(sandbox_id, &before, error))
        return NULL;
    g_usleep(SAMPLE_TIME);
    if (!agent_metrics(sandbox_id, &now, error))
        return NULL;
    double busy = (double)MAX(now.cpu_busy_ms - before.cpu_busy_ms, 0);
    double idle = (double)MAX(now.cpu_idle_ms - before.cpu_idle_ms, 0);
    int64_t time = clock_now();
    return json_pack("[{s:o, s:I, s:I, s:f, s:I, s:I, s:I, s:I, s:I}]", "timestamp", api_time(time),
                     "timestampUnix", (json_int_t)(time / SECONDS(1)), "cpuCount",
                     (json_int_t)now.cpu_count, "cpuUsedPct", 100 * busy / MAX(busy + idle, 1),
                     "memUsed", (json_int_t)MAX(now.memory_total - now.memory_available, 0),
                     "memTotal", (json_int_t)now.memory_total, "memCache",
                     (json_int_t)now.memory_cached, "diskUsed", (json_int_t)now.disk_used,
                     "diskTotal", (json_int_t)now.disk_total);
}

/* No history is kept, so the answer is the present sample, if the range holds it. */
static bool get_metrics(ApiCall *call, GError **error)
{
    int64_t now = clock_now() / SECONDS(1);
    int64_t start = 0;
    int64_t end = now;
    g_autoptr(E2bSandbox) sandbox = e2b_sandbox_of(call, error);
    if (!sandbox || !e2b_query_int(call, "start", 0, INT64_MAX, &start, error) ||
        !e2b_query_int(call, "end", 0, INT64_MAX, &end, error))
        return false;
    bool has_sample =
        sandbox->core->state == STATE_RUNNING && start <= now + 1 && end >= now - END_SLACK_SECONDS;
    return api_respond(call, 200, has_sample ? sample(sandbox->core->id, error) : json_array());
}

static json_t *log_entry(const Operation *operation)
{
    const char *failure = json_get_string(operation->error, "message");
    g_autofree char *message =
        g_strjoin(": ", verb_name(operation->verb), operation->state, failure, NULL);
    return json_pack("{s:o, s:s, s:s, s:{s:s}}", "timestamp", api_time(operation->completed_at),
                     "level", failure ? "error" : "info", "message", message, "fields",
                     "operation_id", operation->id);
}

/* An entry for each operation that was complete at or after the query's `since`, in ms. */
static json_t *read_log(const ApiCall *call, const char *since, GError **error)
{
    int64_t start = 0;
    int64_t limit = LOG_LINES_MAX;
    g_autoptr(E2bSandbox) sandbox = e2b_sandbox_of(call, error);
    if (!sandbox || !e2b_query_int(call, since, 0, INT64_MAX, &start, error) ||
        !e2b_query_int(call, "limit", 0, INT32_MAX, &limit, error))
        return NULL;
    size_t most = (size_t)MIN(limit, LOG_LINES_MAX);
    auto_json json_t *entries = json_array();
    for (int64_t position = 1; json_array_size(entries) < most;) {
        g_autoptr(GPtrArray) operations = operation_list_from(sandbox->core->id, position, error);
        if (!operations || operations->len == 0)
            return operations ? g_steal_pointer(&entries) : NULL;
        for (guint i = 0; i < operations->len && json_array_size(entries) < most; i++) {
            const Operation *operation = operations->pdata[i];
            position = operation->position + 1;
            if (operation->completed_at && operation->completed_at / MILLISECONDS(1) >= start)
                json_array_append_new(entries, log_entry(operation));
        }
    }
    return g_steal_pointer(&entries);
}

static bool get_logs(ApiCall *call, GError **error)
{
    return api_respond(call, 200, json_pack("{s:o}", "logs", read_log(call, "cursor", error)));
}

static bool get_old_logs(ApiCall *call, GError **error)
{
    json_t *entries = read_log(call, "start", error);
    json_t *lines = json_array();
    for (size_t i = 0; i < json_array_size(entries); i++) {
        const json_t *entry = json_array_get(entries, i);
        g_autofree char *line = json_format(entry);
        json_array_append_new(lines, json_pack("{s:O, s:s}", "timestamp",
                                               json_object_get(entry, "timestamp"), "line", line));
    }
    return api_respond(call, 200, json_pack("{s:o, s:o}", "logs", lines, "logEntries", entries));
}

const Route e2b_monitoring_routes[] = {
    {"GET", "/sandboxes/{id}/metrics", get_metrics, ROLE_VIEWER},
    {"GET", "/sandboxes/{id}/logs", get_old_logs, ROLE_VIEWER},
    {"GET", "/v2/sandboxes/{id}/logs", get_logs, ROLE_VIEWER},
    {0},
};
