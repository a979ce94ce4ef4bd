#include "cli/common/usage.h"
#include "cli/verbs.h"

static char *cell_seconds(const json_t *microseconds)
{
    return g_strdup_printf("%.2fs", json_number_value(microseconds) / (double)SECONDS(1));
}

static bool measure(Client *client, const char *id, G_GNUC_UNUSED const char *name, void *rows,
                    GError **error)
{
    g_autofree char *path = client_path("/v1/sandboxes/%s/stats", id);
    return json_array_append_new(rows, client_call(client, "GET", path, NULL, error)) == 0;
}

static bool measure_running(Client *client, json_t *rows, GError **error)
{
    auto_json json_t *sandboxes = client_list(client, "/v1/sandboxes", error);
    size_t index = 0;
    json_t *sandbox = NULL;
    json_array_foreach (sandboxes, index, sandbox) {
        g_autoptr(GError) cause = NULL;
        if (g_strcmp0(json_get_string(sandbox, "state"), "running") != 0 ||
            measure(client, json_get_string(sandbox, "id"), NULL, rows, &cause) ||
            error_is(cause, ERROR_NOT_FOUND) || error_is(cause, ERROR_CONFLICT))
            continue;
        g_propagate_error(error, g_steal_pointer(&cause));
        return false;
    }
    return sandboxes != NULL;
}

static bool show(Client *client, char **names, GError **error)
{
    static const Column columns[] = {
        {"ID", "sandbox_id"},
        {"CPU TIME", "cpu_usage_usec", cell_seconds},
        {"MEMORY", "memory_current", cell_bytes},
        {"LIMIT", "memory_max", cell_bytes},
        {"NET IN", "network_rx_bytes", cell_bytes},
        {"NET OUT", "network_tx_bytes", cell_bytes},
        {0},
    };
    auto_json json_t *rows = json_array();
    bool is_whole = names[0] ? usage_for_each_sandbox(client, names, measure, rows, error)
                             : measure_running(client, rows, error);
    if (is_whole || json_array_size(rows) > 0)
        output_listing(&listing_style, columns, rows);
    return is_whole;
}

int verb_stats(char **argv)
{
    const Usage usage = {"[SANDBOX...]",
                         "Shows what sandboxes use of the host; by default, all that run.", 0,
                         ANY_NUMBER, OPTION_TABLES(listing_options)};
    return usage_run(&usage, argv, show);
}
