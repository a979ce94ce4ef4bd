/* The verbs that only take sandboxes to another state. */
#include "cli/common/selection.h"
#include "cli/common/usage.h"
#include "cli/verbs.h"
#include "client/operation.h"

typedef struct {
    const char *verb, *method, *suffix, *summary;
} Transition;

static const Transition transitions[] = {
    {"pause", "POST", ":pause", "Freezes each sandbox. Its memory stays on the host."},
    {"suspend", "POST", ":suspend", "Saves each sandbox to disk and frees its memory."},
    {"wake", "POST", ":wake", "Lets each paused or suspended sandbox go on where it was."},
    {"stop", "POST", ":stop", "Shuts each sandbox down. Only its disk is kept."},
    {"start", "POST", ":start", "Boots each stopped sandbox from its disk."},
    {"kill", "POST", ":kill", "Stops each sandbox at once, as a power cut would."},
    {"rm", "DELETE", "", "Deletes each sandbox with its disk, in whatever state it is."},
};

static const Transition *transition;
static gboolean is_forced;

static bool move(Client *client, const char *id, const char *name, G_GNUC_UNUSED void *data,
                 GError **error)
{
    auto_json json_t *operation =
        operation_run(client, transition->method, id, transition->suffix, NULL, error);
    if (operation)
        output_line(name);
    return operation != NULL;
}

static bool move_selected(Client *client, json_t *selector, GError **error)
{
    g_autofree char *path =
        g_strconcat("/v1/sandboxes", *transition->suffix ? transition->suffix : ":delete", NULL);
    auto_json json_t *request = json_pack("{sO}", "labels", selector);
    auto_json json_t *answer = operation_start(client, "POST", path, request, error);
    const json_t *results = json_object_get(answer, "results");
    size_t failures = 0;
    for (size_t i = 0; i < json_array_size(results); i++) {
        const json_t *accepted = json_array_get(results, i);
        const char *id = json_get_string(accepted, "sandbox_id");
        g_autoptr(GError) cause = NULL;
        auto_json json_t *operation = client_operation_wait(client, accepted, &cause);
        if (operation)
            output_line(id);
        else
            output_note("%s: %s", id, cause->message);
        failures += !operation;
    }
    if (answer && json_array_size(results) == 0)
        output_note("no sandbox has those labels");
    return answer && (failures == 0 || fail(error, ERROR_PRECONDITION, "%zu of %zu failed",
                                            failures, json_array_size(results)));
}

static bool move_all(Client *client, char **names, GError **error)
{
    auto_json json_t *selector = NULL;
    if (!selection_read(&selector, error))
        return false;
    if (selector)
        return move_selected(client, selector, error);
    if (!is_forced)
        return usage_for_each_sandbox(client, names, move, NULL, error);
    for (char **name = names; *name; name++) {
        g_autoptr(GError) cause = NULL;
        if (!usage_for_each_sandbox(client, (char *[]){*name, NULL}, move, NULL, &cause) &&
            !error_is(cause, ERROR_NOT_FOUND)) {
            g_propagate_error(error, g_steal_pointer(&cause));
            return false;
        }
    }
    return true;
}

int verb_lifecycle(char **argv)
{
    static const GOptionEntry rm_options[] = {
        OPTION_FLAG("force", 'f', &is_forced, "A sandbox that is not there is no error"),
        {0},
    };
    for (transition = transitions; !g_str_equal(transition->verb, argv[0]);)
        transition++;
    const Usage usage = {
        "SANDBOX...",
        transition->summary,
        1,
        ANY_NUMBER,
        OPTION_TABLES(selection_options, g_str_equal(argv[0], "rm") ? rm_options : NULL),
        .instead = &selection_labels};
    return usage_run(&usage, argv, move_all);
}
