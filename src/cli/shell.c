#include "cli/common/command.h"
#include "cli/common/new_sandbox.h"
#include "cli/verbs.h"

#include <unistd.h>

static bool open_shell(Client *client, char **arguments, int *ret_status, GError **error)
{
    char *words[] = {"/bin/sh", "-c", "command -v bash >/dev/null && exec bash; exec sh", NULL};
    command_given.has_input = true;
    command_given.has_terminal = isatty(STDIN_FILENO);
    return arguments[0] ? command_exec(client, arguments[0], words, ret_status, error)
                        : command_in_new_sandbox(client, words, ret_status, error);
}

int verb_shell(char **argv)
{
    const Usage usage = {
        "[SANDBOX]", "Opens a shell, by default in a temporary sandbox. Ctrl-P Ctrl-Q detaches.", 0,
        1, OPTION_TABLES(command_options, environment_options)};
    return command_run_verb(&usage, argv, open_shell);
}
