#include "cli/common/command.h"
#include "cli/common/denials.h"
#include "cli/common/egress.h"
#include "cli/common/interrupt.h"
#include "cli/common/mounts.h"
#include "cli/common/new_sandbox.h"
#include "cli/common/progress.h"
#include "cli/verbs.h"

static gboolean keeps, removes;
static char **copies;

/* DIR goes to the user's home under its own name, unless it is DIR:PATH. */
static char *split_copy(const char *text, char **ret_destination, GError **error)
{
    const char *colon = g_file_test(text, G_FILE_TEST_IS_DIR) ? NULL : strrchr(text, ':');
    g_autofree char *source = colon ? g_strndup(text, (size_t)(colon - text)) : g_strdup(text);
    g_autofree char *absolute = g_canonicalize_filename(source, NULL);
    g_autofree char *name = g_path_get_basename(absolute);
    *ret_destination = colon && colon[1] ? g_strdup(colon + 1) : g_strconcat("~/", name, NULL);
    return g_file_test(source, G_FILE_TEST_IS_DIR) ||
                   fail(error, ERROR_INVALID, "--copy: %s is not a directory", source)
               ? g_steal_pointer(&source)
               : NULL;
}

/* The command runs in the first of them, unless it names a directory itself. */
static bool check_copies(json_t *command, GError **error)
{
    for (char **text = copies; text && *text; text++) {
        g_autofree char *destination = NULL;
        g_autofree char *source = split_copy(*text, &destination, error);
        if (!source || (!json_object_get(command, "cwd") &&
                        !usage_set_text(command, "cwd", destination, error)))
            return false;
    }
    return true;
}

static bool make_copies(Client *client, const char *id, GError **error)
{
    for (char **text = copies; text && *text; text++) {
        g_autofree char *destination = NULL;
        g_autofree char *source = split_copy(*text, &destination, error);
        Copy copy = {client, id, command_given.user, source, destination, true};
        progress_start(&copy, false);
        bool is_good = source && copy_directory_in(&copy, error);
        progress_end(&copy, false);
        if (!is_good) {
            /* A new error, as its errno would be taken for that of starting the command. */
            g_autoptr(GError) cause = g_steal_pointer(error);
            return fail(error, error_code(cause), "--copy: %s", cause->message);
        }
    }
    return true;
}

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
        denials_report(client, id, 0, false);
    *ret_status = follow.exit_status;
    return is_good;
}

bool command_in_new_sandbox(Client *client, char **words, int *ret_status, GError **error)
{
    bool is_temporary = !keeps && !command_given.is_detached;
    if (removes && !is_temporary)
        return fail(error, ERROR_INVALID, "--rm goes with neither --keep nor --detach");
    auto_json json_t *command = command_request(words, error);
    auto_json json_t *sandbox =
        command && check_copies(command, error) && mounts_check(!command_given.is_detached, error)
            ? new_sandbox_request(client, is_temporary, error)
            : NULL;
    g_autofree char *id = sandbox ? new_sandbox_create(client, sandbox, error) : NULL;
    g_autoptr(Folders) folders = id ? mounts_serve_options(client, id, error) : NULL;
    bool is_good =
        folders && make_copies(client, id, error) &&
        (command_given.is_detached ? start_detached(client, id, command, error)
                                   : see_through(client, id, command, ret_status, error));
    g_clear_pointer(&folders, g_ptr_array_unref);
    g_autoptr(GError) leftover = NULL;
    if (!interrupt_discard_sandbox(client, &leftover))
        output_error(leftover);
    return is_good;
}

int verb_run(char **argv)
{
    static const GOptionEntry options[] = {
        OPTION_LIST("copy", 0, &copies, "DIR[:PATH]", "Copy a directory in, and run there"),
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
                      mount_options, new_sandbox_options, sandbox_setting_options, egress_options),
        .ends_with_command = true};
    return command_run_verb(&usage, argv, command_in_new_sandbox);
}
