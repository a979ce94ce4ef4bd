#include "cli/common/usage.h"
#include "cli/verbs.h"
#include "client/names.h"
#include "client/operation.h"

static bool roll_back(Client *client, char **arguments, GError **error)
{
    g_autofree char *id = names_find_sandbox(client, arguments[0], error);
    if (!id)
        return false;
    g_autoptr(GError) cause = NULL;
    g_autofree char *own = names_find_snapshot(client, id, arguments[1], &cause);
    if (cause && !error_is(cause, ERROR_NOT_FOUND)) {
        g_propagate_error(error, g_steal_pointer(&cause));
        return false;
    }
    /* The server knows the ancestors' snapshots. */
    auto_json json_t *request = json_pack("{sb}", "auto_restart", true);
    if (!usage_set_text(request, "snapshot_name", own ?: arguments[1], error))
        return false;
    auto_json json_t *operation = operation_run(client, "POST", id, ":rollback", request, error);
    if (operation)
        output_line(arguments[0]);
    return operation != NULL;
}

int verb_rollback(char **argv)
{
    const Usage usage = {
        "SANDBOX SNAPSHOT",
        "Takes memory and disk back to its own or an ancestor's snapshot. All since then is lost.",
        2, 2};
    return usage_run(&usage, argv, roll_back);
}
