#include "cli/common/usage.h"
#include "cli/verbs.h"
#include "client/names.h"
#include "client/operation.h"

static bool request_rollback(Client *client, const char *id, const char *snapshot, GError **error)
{
    auto_json json_t *request = json_pack("{sb}", "auto_restart", true);
    auto_json json_t *operation =
        usage_set_text(request, "snapshot_name", snapshot, error)
            ? operation_run(client, "POST", id, ":rollback", request, error)
            : NULL;
    return operation != NULL;
}

/* Only the server knows the ancestors' labels, and those go before the start of an id. */
static bool roll_back_to(Client *client, const char *id, const char *name, GError **error)
{
    g_autoptr(GError) cause = NULL;
    g_autofree char *own = names_find_snapshot(client, id, name, &cause);
    if (error_is(cause, ERROR_NOT_FOUND))
        return request_rollback(client, id, name, error);
    if (own && !g_str_has_prefix(own + strlen("snap_"), name))
        return request_rollback(client, id, own, error);
    if (own && request_rollback(client, id, name, &cause))
        return true;
    if (own && error_is(cause, ERROR_NOT_FOUND))
        return request_rollback(client, id, own, error);
    g_propagate_error(error, g_steal_pointer(&cause));
    return false;
}

static bool roll_back(Client *client, char **arguments, GError **error)
{
    g_autofree char *id = names_find_sandbox(client, arguments[0], error);
    if (!id || !roll_back_to(client, id, arguments[1], error))
        return false;
    output_line(arguments[0]);
    return true;
}

int verb_rollback(char **argv)
{
    const Usage usage = {
        "SANDBOX SNAPSHOT",
        "Takes memory and disk back to its own or an ancestor's snapshot. All since then is lost.",
        2, 2};
    return usage_run(&usage, argv, roll_back);
}
