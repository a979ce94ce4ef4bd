#include "cli/client/command.h"
#include "cli/client/denials.h"
#include "cli/client/egress.h"
#include "cli/client/interrupt.h"
#include "cli/client/new_sandbox.h"
#include "cli/verbs.h"

static gboolean keeps, removes;

static bool start_detached(Client *client, const char *id, const json_t *request, GError **error)
{
    g_autofree char *process_id = client_command_start(client, id, request, error);
    if (!process_id)
        return false;
    interrupt_keep_sandbox();
    output_line(id);
    return true;
}

static bool see_through(Client *client, const char *id, const json_t *request, int *ret_status,
                        GError **error)
{
    if (keeps) {
        interrupt_keep_sandbox();
        output_note("keeping %s", id);
    }
    g_auto(Follow) follow = {client, id, request, .has_input = command_given.has_input,
                             .has_terminal = command_given.has_terminal};
    bool is_good = command_follow(&follow, error);
    if (follow.is_detached)
        interrupt_keep_sandbox();
    if (follow.is_detached && !keeps)
        output_note("the sandbox is temporary, and is deleted when it has been idle too long");
    if (is_good && follow.exit_status != 0)
        denials_report(client, id);
    *ret_status = follow.exit_status;
    return is_good;
}

bool command_in_new_sandbox(Client *client, char **words, int *ret_status, GError **error)
{
    bool is_temporary = !keeps && !command_given.is_detached;
    if (removes && !is_temporary)
        return fail(error, ERROR_INVALID, "--rm goes with neither --keep nor --detach");
    auto_json json_t *command = command_request(words, error);
    auto_json json_t *sandbox = command ? new_sandbox_request(client, is_temporary, error) : NULL;
    g_autofree char *id = sandbox ? new_sandbox_create(client, sandbox, error) : NULL;
    bool is_good =
        id && (command_given.is_detached ? start_detached(client, id, command, error)
                                         : see_through(client, id, command, ret_status, error));
    g_autoptr(GError) leftover = NULL;
    if (!interrupt_discard_sandbox(client, &leftover))
        output_error(leftover);
    return is_good;
}

int verb_run(char **argv)
{
    static const GOptionEntry options[] = {
        OPTION_FLAG("keep", 0, &keeps, "Keep the sandbox afterwards"),
        OPTION_FLAG("rm", 0, &removes, "Delete the sandbox afterwards (the default)"),
        {0},
    };
    const Usage usage = {
        "[--] COMMAND...",
        "Runs a command in a new sandbox, deletes that, and exits as the command did.",
        1,
        ANY_NUMBER,
        OPTION_TABLES(command_mode_options, command_options, environment_options, options,
                      new_sandbox_options, sandbox_setting_options, egress_options),
        .ends_with_command = true};
    return command_run_verb(&usage, argv, command_in_new_sandbox);
}
