#include "cli/bench/samples.h"

#include "base/cleanup.h"

static GMutex lock;
static json_t *by_name;

void samples_add(const char *name, double value)
{
    SCOPE_LOCK(&lock);
    if (!by_name)
        by_name = json_object();
    if (!json_object_get(by_name, name))
        json_object_set_new(by_name, name, json_array());
    json_array_append_new(json_object_get(by_name, name), json_real(value));
}

void samples_add_since(const char *name, int64_t start)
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

json_t *samples_summarize(void)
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
