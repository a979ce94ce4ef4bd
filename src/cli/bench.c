#include "cli/bench/samples.h"
#include "cli/bench/scenarios.h"
#include "cli/common/new_sandbox.h"
#include "cli/common/usage.h"
#include "cli/verbs.h"

#define BURST_SIZE_MAX 1000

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
