#include "control/metrics.h"

#include "base/cleanup.h"
#include "control/node/node.h"
#include "control/node/roster.h"
#include "store/store.h"

static const struct {
    const char *text;
    int64_t duration;
} bounds[] = {
    {"0.001", MILLISECONDS(1)}, {"0.005", MILLISECONDS(5)}, {"0.025", MILLISECONDS(25)},
    {"0.1", MILLISECONDS(100)}, {"0.5", MILLISECONDS(500)}, {"2.5", MILLISECONDS(2500)},
    {"10", SECONDS(10)},        {"60", SECONDS(60)},        {"+Inf", INT64_MAX},
};

typedef struct {
    int64_t within[G_N_ELEMENTS(bounds)];
    int64_t sum;
} Histogram;

static GMutex lock;
static struct {
    const char *name, *help;
    GTree *histograms; /* by labels */
} timings[] = {
    [TIMING_REQUEST] = {"space_request_seconds", "From a request to the head of its response"},
    [TIMING_OPERATION] = {"space_operation_seconds", "From accepting an operation to its end"},
};

void metrics_observe(Timing timing, int64_t duration, const char *labels_format, ...)
{
    va_list arguments;
    va_start(arguments, labels_format);
    g_autofree char *labels = g_strdup_vprintf(labels_format, arguments);
    va_end(arguments);
    SCOPE_LOCK(&lock);
    if (!timings[timing].histograms)
        timings[timing].histograms = g_tree_new((GCompareFunc)g_strcmp0);
    Histogram *histogram = g_tree_lookup(timings[timing].histograms, labels);
    if (!histogram) {
        histogram = g_new0(Histogram, 1);
        g_tree_insert(timings[timing].histograms, g_steal_pointer(&labels), histogram);
    }
    histogram->sum += MAX(duration, 0);
    for (size_t i = 0; i < G_N_ELEMENTS(bounds); i++)
        histogram->within[i] += duration <= bounds[i].duration;
}

static void add_heading(GString *text, const char *name, const char *type, const char *help)
{
    g_string_append_printf(text, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

static void add_histogram(GString *text, const char *name, const char *labels,
                          const Histogram *histogram)
{
    for (size_t i = 0; i < G_N_ELEMENTS(bounds); i++)
        g_string_append_printf(text, "%s_bucket{%s,le=\"%s\"} %" PRId64 "\n", name, labels,
                               bounds[i].text, histogram->within[i]);
    g_string_append_printf(text, "%s_sum{%s} %" PRId64 ".%06" PRId64 "\n", name, labels,
                           histogram->sum / SECONDS(1), histogram->sum % SECONDS(1));
    g_string_append_printf(text, "%s_count{%s} %" PRId64 "\n", name, labels,
                           histogram->within[G_N_ELEMENTS(bounds) - 1]);
}

static void add_timings(GString *text)
{
    SCOPE_LOCK(&lock);
    for (Timing timing = 0; timing < TIMING_COUNT; timing++) {
        GTree *histograms = timings[timing].histograms;
        add_heading(text, timings[timing].name, "histogram", timings[timing].help);
        for (GTreeNode *node = histograms ? g_tree_node_first(histograms) : NULL; node;
             node = g_tree_node_next(node))
            add_histogram(text, timings[timing].name, g_tree_node_key(node),
                          g_tree_node_value(node));
    }
}

static void add_gauge(GString *text, const char *name, int64_t value, const char *help)
{
    add_heading(text, name, "gauge", help);
    g_string_append_printf(text, "%s %" PRId64 "\n", name, value);
}

static bool add_sandboxes(GString *text, GError **error)
{
    auto_json json_t *rows = store_rows(SQL("SELECT state, count(*) AS count FROM sandboxes"
                                            " WHERE deleted_at IS NULL GROUP BY state"),
                                        error);
    add_heading(text, "space_sandboxes", "gauge", "Sandboxes of the installation");
    for (size_t i = 0; i < json_array_size(rows); i++)
        g_string_append_printf(text, "space_sandboxes{state=\"%s\"} %" PRId64 "\n",
                               json_get_string(json_array_get(rows, i), "state"),
                               json_get_int(json_array_get(rows, i), "count"));
    return rows != NULL;
}

static bool add_backlog(GString *text, GError **error)
{
    auto_json json_t *row =
        store_row(SQL("SELECT count(*) AS operations, $1 - min(created_at) AS age,"
                      " (SELECT count(*) FROM builds WHERE completed_at IS NULL) AS builds"
                      " FROM operations WHERE completed_at IS NULL",
                      SQL_INT(clock_now())),
                  error);
    if (!row)
        return false;
    add_gauge(text, "space_pending_operations", json_get_int(row, "operations"),
              "Operations of the installation that are queued or running");
    add_gauge(text, "space_oldest_pending_operation_seconds", json_get_int(row, "age") / SECONDS(1),
              "The age of the oldest of them");
    add_gauge(text, "space_pending_builds", json_get_int(row, "builds"),
              "Template builds of the installation that are queued or running");
    return true;
}

static void add_workers(GString *text)
{
    RosterSummary summary = roster_summarize();
    add_heading(text, "space_workers", "gauge", "Workers of the cluster");
    for (NodeState state = 0; state < NODE_STATE_COUNT; state++)
        g_string_append_printf(text, "space_workers{state=\"%s\"} %" PRId64 "\n",
                               node_state_names[state], summary.counts[state]);
    char load[G_ASCII_DTOSTR_BUF_SIZE];
    add_heading(text, "space_worker_load", "gauge", "How many workers the present load would fill");
    g_string_append_printf(text, "space_worker_load %s\n",
                           g_ascii_formatd(load, sizeof load, "%.3f", summary.load));
}

GString *metrics_report(GError **error)
{
    g_autoptr(GString) text = g_string_new(NULL);
    add_timings(text);
    add_gauge(text, "space_worker_up", node_wait_ready(NULL, 0, NULL),
              "Whether this api reaches any worker");
    if (nodes_are_remote())
        add_workers(text);
    return add_sandboxes(text, error) && add_backlog(text, error) ? g_steal_pointer(&text) : NULL;
}
