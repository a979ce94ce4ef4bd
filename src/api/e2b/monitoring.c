/* Metrics and logs. Neither is activity, or wakes a sandbox. */
#include "api/e2b/monitoring.h"

#include "api/e2b/reply.h"
#include "api/e2b/sandbox.h"
#include "base/tool.h"

#include <string.h>

#define SAMPLE_TIME MILLISECONDS(200)
#define END_SLACK_SECONDS 5 /* a client's "until now" has passed by the time that we look */
#define LOG_LINES_MAX 1000

bool e2b_usage_measure(const char *sandbox_id, E2bUsage *ret, GError **error)
{
    GuestMetrics before;
    GuestMetrics now;
    if (!agent_metrics(sandbox_id, &before, error))
        return false;
    g_usleep(SAMPLE_TIME);
    if (!agent_metrics(sandbox_id, &now, error))
        return false;
    double busy = (double)MAX(now.cpu_busy_ms - before.cpu_busy_ms, 0);
    double idle = (double)MAX(now.cpu_idle_ms - before.cpu_idle_ms, 0);
    *ret = (E2bUsage){now, 100 * busy / MAX(busy + idle, 1),
                      MAX(now.memory_total - now.memory_available, 0)};
    return true;
}

static json_t *sample(const char *sandbox_id, GError **error)
{
    E2bUsage usage;
    if (!e2b_usage_measure(sandbox_id, &usage, error))
        return NULL;
    GuestMetrics now = usage.guest;
    int64_t time = clock_now();
    return json_pack("[{s:o, s:I, s:I, s:f, s:I, s:I, s:I, s:I, s:I}]", "timestamp", api_time(time),
                     "timestampUnix", (json_int_t)(time / SECONDS(1)), "cpuCount",
                     (json_int_t)now.cpu_count, "cpuUsedPct", usage.cpu_percent, "memUsed",
                     (json_int_t)usage.memory_used, "memTotal", (json_int_t)now.memory_total,
                     "memCache", (json_int_t)now.memory_cached, "diskUsed",
                     (json_int_t)now.disk_used, "diskTotal", (json_int_t)now.disk_total);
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

typedef struct {
    int64_t cursor; /* in ms: where the entries begin or, going backward, end */
    int64_t limit;
    bool is_backward, wants_only_errors;
    char *search;
} LogQuery;

static void log_query_done(LogQuery *query)
{
    g_free(query->search);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(LogQuery, log_query_done)

static bool read_log_query(const ApiCall *call, const char *cursor, LogQuery *query, GError **error)
{
    const HttpHead *request = call->http->request;
    g_autofree char *direction = NULL;
    g_autofree char *level = NULL;
    if (!http_request_query(request, "direction", &direction, error) ||
        !http_request_query(request, "level", &level, error) ||
        !http_request_query(request, "search", &query->search, error))
        return false;
    if (direction && !g_strv_contains(ARGV("forward", "backward"), direction))
        return fail_field(error, "direction", "`direction` is forward or backward");
    if (level && !g_strv_contains(ARGV("debug", "info", "warn", "error"), level))
        return fail_field(error, "level", "`level` is debug, info, warn or error");
    query->is_backward = g_strcmp0(direction, "backward") == 0;
    query->wants_only_errors = level && g_strv_contains(ARGV("warn", "error"), level);
    query->cursor = query->is_backward ? INT64_MAX : 0;
    query->limit = LOG_LINES_MAX;
    return e2b_query_int(call, cursor, 0, INT64_MAX, &query->cursor, error) &&
           e2b_query_int(call, "limit", 0, INT32_MAX, &query->limit, error);
}

static void add_if_wanted(json_t *entries, const Operation *operation, const LogQuery *query)
{
    int64_t time = operation->completed_at / MILLISECONDS(1);
    if (!time || (query->is_backward ? time > query->cursor : time < query->cursor) ||
        (query->wants_only_errors && !operation->error))
        return;
    auto_json json_t *entry = log_entry(operation);
    if (!query->search || strstr(json_get_string(entry, "message"), query->search))
        json_array_insert(entries, query->is_backward ? 0 : json_array_size(entries), entry);
}

/* An entry for each operation that is complete. `cursor` is that parameter's name on this route. */
static json_t *read_log(const ApiCall *call, const char *cursor, GError **error)
{
    g_auto(LogQuery) query = {0};
    g_autoptr(E2bSandbox) sandbox = e2b_sandbox_of(call, error);
    if (!sandbox || !read_log_query(call, cursor, &query, error))
        return NULL;
    size_t most = (size_t)MIN(query.limit, LOG_LINES_MAX);
    auto_json json_t *entries = json_array();
    for (int64_t position = 1; query.is_backward || json_array_size(entries) < most;) {
        g_autoptr(GPtrArray) operations = operation_list_from(sandbox->core->id, position, error);
        if (!operations || operations->len == 0)
            return operations ? g_steal_pointer(&entries) : NULL;
        for (guint i = 0; i < operations->len; i++) {
            const Operation *operation = operations->pdata[i];
            position = operation->position + 1;
            add_if_wanted(entries, operation, &query);
            json_array_remove(entries, most);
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
