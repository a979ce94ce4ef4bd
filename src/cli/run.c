#include "cli/common/command.h"
#include "cli/common/denials.h"
#include "cli/common/egress.h"
#include "cli/common/interrupt.h"
#include "cli/common/mounts.h"
#include "cli/common/new_sandbox.h"
#include "cli/common/progress.h"
#include "cli/common/project.h"
#include "cli/verbs.h"
#include "client/operation.h"
#include "client/project/changeset.h"
#include "client/project/files.h"

static gboolean keeps, removes, copies_ignored, runs_image_command;
static char **copies;

#define NAMES_SHOWN 5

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

/* The command runs in the first of them, unless it names a directory itself or has a project. */
static bool check_copies(json_t *command, GError **error)
{
    for (char **text = copies; text && *text; text++) {
        g_autofree char *destination = NULL;
        g_autofree char *source = split_copy(*text, &destination, error);
        if (!source || (!json_object_get(command, "cwd") && !project_option_is_given() &&
                        !usage_set_text(command, "cwd", destination, error)))
            return false;
    }
    return true;
}

static bool leave_out_ignored(Copy *copy, GError **error)
{
    if (copies_ignored)
        return true;
    copy->left_out = ignored_files_list(copy->source, error);
    if (!copy->left_out)
        return fail_prefix(error,
                           "cannot tell what git ignores (--copy-ignored copies everything)");
    g_autoptr(GList) names =
        g_list_sort(g_hash_table_get_keys(copy->left_out), (GCompareFunc)strcmp);
    g_autoptr(GString) shown = g_string_new(NULL);
    guint count = 0;
    for (const GList *name = names; name && count < NAMES_SHOWN; name = name->next)
        g_string_append_printf(shown, count++ ? ", %s" : "%s", (char *)name->data);
    if (g_list_length(names) > count)
        g_string_append_printf(shown, " and %u more", g_list_length(names) - count);
    if (names)
        output_note("leaving out what git ignores in %s: %s (--copy-ignored copies it too)",
                    copy->source, shown->str);
    return true;
}

static bool make_copies(Client *client, const char *id, GError **error)
{
    for (char **text = copies; text && *text; text++) {
        g_autofree char *destination = NULL;
        g_autofree char *source = split_copy(*text, &destination, error);
        Copy copy = {client, id, command_given.user, source, destination, true};
        progress_start(&copy, false);
        bool is_good = source && leave_out_ignored(&copy, error) && copy_directory_in(&copy, error);
        g_clear_pointer(&copy.left_out, g_hash_table_unref);
        progress_end(&copy, false);
        if (!is_good) {
            /* A new error, as its errno would be taken for that of starting the command. */
            g_autoptr(GError) cause = g_steal_pointer(error);
            return fail(error, error_code(cause), "--copy: %s", cause->message);
        }
    }
    return true;
}

/* It runs as a service, which is what has the image's health check and stop signal. Returns the id
 * of its process. */
static char *start_image_command(Client *client, const char *id, const json_t *command,
                                 GError **error)
{
    auto_json json_t *request =
        json_pack("{s:s, s:b, s:s, s:b}", "name", "main", "image_command", true, "restart", "never",
                  "await_reader", !command_given.is_detached);
    json_object_update(request, (json_t *)command);
    json_object_del(request, "detach");
    g_autofree char *path = client_path("/v1/sandboxes/%s/services", id);
    auto_json json_t *service = client_call(client, "POST", path, request, error);
    return service ? g_strdup(json_get_string(service, "process_id") ?: "") : NULL;
}

static bool start_detached(Client *client, const char *id, const json_t *request, GError **error)
{
    g_autofree char *process_id = (runs_image_command ? start_image_command : client_command_start)(
        client, id, request, error);
    if (!process_id)
        return false;
    interrupt_keep_sandbox();
    output_line(id);
    return true;
}

/* Its sandbox goes only if the work is over and has left nothing to fetch. */
static void settle_project(const Project *project, bool may_delete)
{
    const char *id = project->sandbox_id;
    if (may_delete && changeset_is_empty(project)) {
        g_autoptr(GError) error = NULL;
        auto_json json_t *operation =
            operation_run(project->client, "DELETE", id, "", NULL, &error);
        if (!operation)
            output_error(error);
        return;
    }
    output_note("the project's changes are in %s: `space diff` shows them, `space apply` brings "
                "them back, and `space rm` deletes the sandbox",
                id);
}

static bool see_through(Client *client, const char *id, const json_t *request,
                        const Project *project, int *ret_status, GError **error)
{
    /* However we end from here on, a project may have changes that exist nowhere else. */
    bool stays = keeps || project;
    if (stays)
        interrupt_keep_sandbox();
    if (keeps)
        output_note("keeping %s", id);
    g_autofree char *process_id =
        runs_image_command ? start_image_command(client, id, request, error) : NULL;
    g_auto(Follow) follow = {client,
                             id,
                             process_id ? NULL : request,
                             process_id,
                             .has_input = command_given.has_input,
                             .has_terminal = command_given.has_terminal};
    bool is_good = (process_id || !runs_image_command) && command_follow(&follow, error);
    if (follow.is_detached)
        interrupt_keep_sandbox();
    if (follow.is_detached && !stays)
        output_note("the sandbox is temporary, and is deleted when it has been idle too long");
    if (is_good && follow.exit_status != 0)
        denials_report(client, id, 0, false);
    if (project)
        settle_project(project, !keeps && !follow.is_detached && (is_good || !follow.has_started));
    *ret_status = follow.exit_status;
    return is_good;
}

bool command_in_new_sandbox(Client *client, char **words, int *ret_status, GError **error)
{
    bool is_temporary = !keeps && !command_given.is_detached;
    if (removes && !is_temporary)
        return fail(error, ERROR_INVALID, "--rm goes with neither --keep nor --detach");
    if (runs_image_command && command_given.timeout)
        return fail(error, ERROR_INVALID, "--image-command does not go with --timeout; use --ttl");
    auto_json json_t *command =
        command_request(runs_image_command && !words[0] ? NULL : words, error);
    auto_json json_t *sandbox =
        command && check_copies(command, error) && mounts_check(!command_given.is_detached, error)
            ? new_sandbox_request(client, is_temporary && !project_option_is_given(), error)
            : NULL;
    g_autoptr(Project) project = NULL;
    if (!sandbox || !project_option_prepare(sandbox, &project, error))
        return false;
    g_autofree char *id = new_sandbox_create(client, sandbox, error);
    g_autoptr(Folders) folders = id ? mounts_serve_options(client, id, error) : NULL;
    bool is_good =
        folders && project_option_send(project, client, id, sandbox, error) &&
        make_copies(client, id, error) &&
        (command_given.is_detached ? start_detached(client, id, command, error)
                                   : see_through(client, id, command, project, ret_status, error));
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
        OPTION_FLAG("copy-ignored", 0, &copies_ignored, "With --copy, take what git ignores too"),
        OPTION_FLAG("image-command", 0, &runs_image_command,
                    "Run the template's ENTRYPOINT, with COMMAND or its CMD"),
        OPTION_FLAG("keep", 0, &keeps, "Keep the sandbox afterwards"),
        OPTION_FLAG("rm", 0, &removes, "Delete the sandbox afterwards (the default)"),
        {0},
    };
    const Usage usage = {
        "[--] COMMAND...",
        "Runs a command in a new sandbox, deletes that, and exits as the command did.",
        g_strv_contains((const char *const *)argv, "--image-command") ? 0 : 1,
        ANY_NUMBER,
        OPTION_TABLES(command_mode_options, command_options, environment_options, project_options,
                      options, mount_options, new_sandbox_options, sandbox_setting_options,
                      egress_options),
        .ends_with_command = true};
    return command_run_verb(&usage, argv, command_in_new_sandbox);
}
