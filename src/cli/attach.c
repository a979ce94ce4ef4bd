#include "cli/common/command.h"
#include "cli/verbs.h"
#include "client/names.h"

static bool attach(Client *client, char **arguments, int *ret_status, GError **error)
{
    g_autofree char *id = names_find_sandbox(client, arguments[0], error);
    g_autofree char *process_id = id ? names_find_process(client, id, arguments[1], error) : NULL;
    if (!process_id)
        return false;
    g_autofree char *path = client_path("/v1/sandboxes/%s/processes/%s", id, process_id);
    auto_json json_t *process = client_call(client, "GET", path, NULL, error);
    bool has_terminal = json_get_bool(process, "pty");
    g_auto(Follow) follow = {client, id, .process_id = process_id, .has_terminal = has_terminal,
                             .has_input = has_terminal || command_given.has_input};
    bool is_good = process && command_follow(&follow, error);
    *ret_status = follow.exit_status;
    return is_good;
}

int verb_attach(char **argv)
{
    static const GOptionEntry options[] = {
        OPTION_FLAG("interactive", 'i', &command_given.has_input,
                    "Pass your input on, even if it has no terminal"),
        {0},
    };
    const Usage usage = {"SANDBOX [PROCESS]",
                         "Joins a process, by default the newest, and exits as it does.", 1, 2,
                         OPTION_TABLES(options)};
    return command_run_verb(&usage, argv, attach);
}
