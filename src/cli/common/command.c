#include "cli/common/command.h"

#include "base/tool.h"
#include "cli/common/interrupt.h"
#include "cli/common/new_sandbox.h"
#include "cli/common/terminal.h"

CommandOptions command_given;

const GOptionEntry command_options[] = {
    OPTION_TEXT("user", 'u', &command_given.user, "NAME", "Run as this user, such as root"),
    OPTION_TEXT("workdir", 'w', &command_given.workdir, "DIR", "Run in this directory"),
    OPTION_TEXT("timeout", 0, &command_given.timeout, "TIME",
                "Kill it after this long, such as 90s"),
    {0},
};

const GOptionEntry command_mode_options[] = {
    OPTION_FLAG("interactive", 'i', &command_given.has_input, "Pass your input to the command"),
    OPTION_FLAG("tty", 't', &command_given.has_terminal, "Give the command a terminal"),
    OPTION_FLAG("detach", 'd', &command_given.is_detached, "Leave it running, and print an id"),
    {0},
};

bool command_add_words(json_t *request, char **words, GError **error)
{
    if (!words[0])
        return fail(error, ERROR_INVALID, "no command was given");
    if (words[0][0] == '-')
        return fail(error, ERROR_INVALID, "\"%s\" is no command; options come first", words[0]);
    json_t *list = json_array();
    json_object_set_new(request, "command", list);
    for (; *words; words++)
        if (json_array_append_new(list, json_string(*words)) != 0)
            return fail(error, ERROR_INVALID, "an argument of the command is not UTF-8");
    return true;
}

json_t *command_request(char **words, GError **error)
{
    const CommandOptions *given = &command_given;
    auto_json json_t *request =
        json_pack("{sb,sb}", "stdin", given->has_input, "detach", given->is_detached);
    if ((words && !command_add_words(request, words, error)) || !environment_add(request, error) ||
        !usage_set_text(request, "user", given->user, error) ||
        !usage_set_text(request, "cwd", given->workdir, error) ||
        !usage_set_duration(request, "timeout", given->timeout, error))
        return NULL;
    if (given->has_terminal) {
        json_object_set_new(request, "pty", terminal_size());
        /* The user's own TERM may be one that the image has no description of. */
        auto_json json_t *defaults = json_pack("{ss}", "TERM", "xterm-256color");
        json_object_update_missing(json_object_get(request, "env"), defaults);
    }
    return g_steal_pointer(&request);
}

static int status_of_refusal(const GError *error)
{
    const char *name = error_detail(error, "errno");
    if (g_strcmp0(name, "ENOENT") == 0)
        return EXIT_NO_SUCH_COMMAND;
    return name && g_strv_contains(ARGV("EACCES", "ENOEXEC"), name) ? EXIT_CANNOT_EXECUTE
                                                                    : EXIT_NOT_STARTED;
}

char *client_command_start(Client *client, const char *sandbox_id, const json_t *request,
                           GError **error)
{
    g_autofree char *path = client_path("/v1/sandboxes/%s/commands", sandbox_id);
    auto_json json_t *command = client_call(client, "POST", path, request, error);
    const char *id = json_get_string(command, "process_id");
    if (command && !id)
        error_set(error, ERROR_PROTOCOL, "the server named no process");
    return g_strdup(id);
}

bool command_follow(Follow *follow, GError **error)
{
    if (follow->has_terminal && follow->has_input)
        terminal_make_raw();
    if (follow->command)
        interrupt_expect_process();
    bool is_good = follow_process(follow, error);
    if (follow->is_detached)
        output_note("detached; go back with `space attach %s %s`", follow->sandbox_id,
                    follow->process_id);
    terminal_restore();
    interrupt_set_process(NULL, NULL);
    return is_good;
}

int command_run_verb(const Usage *usage, char **argv, CommandAction act)
{
    g_autoptr(GError) error = NULL;
    g_auto(GStrv) arguments = usage_parse(usage, argv, &error);
    g_autoptr(Client) client = arguments ? client_new(&error) : NULL;
    int status = 0;
    if (client && interrupt_watch(client, &error) && act(client, arguments, &status, &error))
        return status;
    output_error(error);
    return status_of_refusal(error);
}
