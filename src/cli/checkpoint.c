#include "cli/common/usage.h"
#include "cli/verbs.h"
#include "client/names.h"
#include "client/operation.h"

static bool checkpoint(Client *client, char **arguments, GError **error)
{
    auto_json json_t *request = json_object();
    g_autofree char *id = names_find_sandbox(client, arguments[0], error);
    if (!id || !usage_set_text(request, "label", arguments[1], error))
        return false;
    auto_json json_t *operation = operation_run(client, "POST", id, ":checkpoint", request, error);
    output_line(json_get_string(json_object_get(operation, "result"), "snapshot_id"));
    return operation != NULL;
}

int verb_checkpoint(char **argv)
{
    const Usage usage = {"SANDBOX [LABEL]",
                         "Saves memory and disk as a snapshot, and prints its id.", 1, 2};
    return usage_run(&usage, argv, checkpoint);
}
