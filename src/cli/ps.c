#include "cli/common/usage.h"
#include "cli/verbs.h"
#include "client/names.h"

static gboolean shows_all;

static bool list(Client *client, char **arguments, GError **error)
{
    static const Column columns[] = {
        {"PROCESS", "process_id"},
        {"PID", "pid"},
        {"USER", "user"},
        {"EXIT", "exit_code"},
        {"COMMAND", "command", cell_command},
        {0},
    };
    g_autofree char *id = names_find_sandbox(client, arguments[0], error);
    if (!id)
        return false;
    g_autofree char *path =
        client_path("/v1/sandboxes/%s/processes?all=%s", id, shows_all ? "true" : "false");
    return usage_list(client, path, columns, error);
}

int verb_ps(char **argv)
{
    static const GOptionEntry options[] = {
        OPTION_FLAG("all", 'a', &shows_all, "Also those that have exited"),
        {0},
    };
    const Usage usage = {"SANDBOX",
                         "Lists the commands that run in a sandbox. `space ls` lists sandboxes.", 1,
                         1, OPTION_TABLES(options, listing_options)};
    return usage_run(&usage, argv, list);
}
