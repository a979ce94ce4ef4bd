#include "cli/common/usage.h"
#include "cli/verbs.h"

#define POLL_PERIOD MILLISECONDS(500)
/* Time for a worker that has just been undrained or restarted to become ready. */
#define BLOCKED_MAX SECONDS(10)

static gboolean detaches;

static bool list(Client *client, GError **error)
{
    static const Column columns[] = {
        {"ID", "node_id"},
        {"STATE", "state"},
        {"OUTDATED", "is_outdated"},
        {"ADDRESS", "address"},
        {"RUNTIME", "runtime"},
        {"SANDBOXES", "sandbox_count"},
        {"COMMITTED", "memory.committed_mib", cell_mebibytes},
        {"MEMORY", "memory.total_mib", cell_mebibytes},
        {"FREE DISK", "disk.free_mib", cell_mebibytes},
        {0},
    };
    return usage_list(client, "/v1/nodes", columns, error);
}

static bool await_empty(Client *client, const char *id, GError **error)
{
    g_autofree char *path = client_path("/v1/nodes/%s", id);
    Deadline patience = deadline_in(BLOCKED_MAX);
    for (int64_t shown = 0;; g_usleep(POLL_PERIOD)) {
        auto_json json_t *node = client_call(client, "GET", path, NULL, error);
        int64_t count = json_get_int(node, "sandbox_count");
        if (count == 0)
            return node != NULL;
        const char *state = json_get_string(node, "state");
        if (g_strcmp0(state, "lost") == 0 || g_strcmp0(state, "ready") == 0)
            return fail(error, ERROR_CONFLICT, "the node is %s, and no longer drains", state);
        if (!json_get_bool(node, "is_drain_blocked"))
            patience = deadline_in(BLOCKED_MAX);
        else if (deadline_poll_ms(patience) == 0)
            return fail(error, ERROR_CAPACITY,
                        "no other worker can take the sandboxes that remain (%" PRId64
                        "): none is ready, or has their volumes, CPU or version. The node stays "
                        "draining: add such a worker, delete them, or run `space node undrain %s`",
                        count, id);
        if (count != shown)
            output_note("waiting for %" PRId64 " to move to a compatible worker", count);
        shown = count;
    }
}

static bool manage(Client *client, char **arguments, GError **error)
{
    const char *action = arguments[0] ? arguments[0] : "ls";
    const char *id = arguments[0] ? arguments[1] : NULL;
    if (g_str_equal(action, "ls") && !id)
        return list(client, error);
    if (!id || !g_strv_contains((const char *[]){"drain", "undrain", "rm", NULL}, action))
        return fail(error, ERROR_INVALID, "say ls, or drain, undrain or rm with a node's id");
    bool removes = g_str_equal(action, "rm");
    g_autofree char *path =
        removes ? client_path("/v1/nodes/%s", id) : client_path("/v1/nodes/%s:%s", id, action);
    if (!client_do(client, removes ? "DELETE" : "POST", path, NULL, error) ||
        (g_str_equal(action, "drain") && !detaches && !await_empty(client, id, error)))
        return false;
    output_line(id);
    return true;
}

int verb_node(char **argv)
{
    static const GOptionEntry options[] = {
        OPTION_FLAG("detach", 'd', &detaches, "Do not wait for the drain to end"),
        {0},
    };
    const Usage usage = {"[ls | drain NODE | undrain NODE | rm NODE]",
                         "Lists the workers. In a cluster, drain moves a worker's sandboxes away "
                         "and sends it no more, undrain ends that, and rm bars it for good.",
                         0, 2, OPTION_TABLES(options, listing_options)};
    return usage_run(&usage, argv, manage);
}
