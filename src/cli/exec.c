#include "cli/common/command.h"
#include "cli/common/denials.h"
#include "cli/common/new_sandbox.h"
#include "cli/verbs.h"
#include "client/names.h"

bool command_exec(Client *client, const char *sandbox, char **words, int *ret_status,
                  GError **error)
{
    auto_json json_t *request = command_request(words, error);
    g_autofree char *id = request ? names_find_sandbox(client, sandbox, error) : NULL;
    if (!id)
        return false;
    if (command_given.is_detached) {
        g_autofree char *process_id = client_command_start(client, id, request, error);
        output_line(process_id);
        return process_id != NULL;
    }
    g_auto(Follow) follow = {client, id, request, .has_input = command_given.has_input,
                             .has_terminal = command_given.has_terminal};
    int64_t start = g_get_monotonic_time();
    bool is_good = command_follow(&follow, error);
    if (is_good && follow.exit_status != 0)
        denials_report(client, id, start, true);
    *ret_status = follow.exit_status;
    return is_good;
}

static bool exec(Client *client, char **arguments, int *ret_status, GError **error)
{
    char **words = arguments + (g_str_equal(arguments[1], "--") ? 2 : 1);
    return command_exec(client, arguments[0], words, ret_status, error);
}

int verb_exec(char **argv)
{
    const Usage usage = {"SANDBOX [--] COMMAND...",
                         "Runs a command in a sandbox, and exits as it did.",
                         2,
                         ANY_NUMBER,
                         OPTION_TABLES(command_mode_options, command_options, environment_options),
                         .ends_with_command = true};
    return command_run_verb(&usage, argv, exec);
}
