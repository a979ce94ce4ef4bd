#include "cli/common/usage.h"
#include "cli/verbs.h"
#include "client/names.h"
#include "client/operation.h"

static bool roll_back(Client *client, char **arguments, GError **error)
{
    g_autofree char *id = names_find_sandbox(client, arguments[0], error);
    g_autofree char *snapshot_id = id ? names_find_snapshot(client, id, arguments[1], error) : NULL;
    if (!snapshot_id)
        return false;
    auto_json json_t *request =
        json_pack("{ss,sb}", "snapshot_name", snapshot_id, "auto_restart", true);
    auto_json json_t *operation = operation_run(client, "POST", id, ":rollback", request, error);
    if (operation)
        output_line(arguments[0]);
    return operation != NULL;
}

int verb_rollback(char **argv)
{
    const Usage usage = {"SANDBOX SNAPSHOT",
                         "Takes memory and disk back to a snapshot. All since then is lost.", 2, 2};
    return usage_run(&usage, argv, roll_back);
}
