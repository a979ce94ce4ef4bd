#include "cli/client/egress.h"
#include "cli/client/new_sandbox.h"
#include "cli/client/operation.h"
#include "cli/client/usage.h"
#include "cli/verbs.h"

static bool change(Client *client, const char *id, const char *name, G_GNUC_UNUSED void *data,
                   GError **error)
{
    auto_json json_t *sandbox = client_get_sandbox(client, id, error);
    auto_json json_t *request = sandbox ? sandbox_settings_request(sandbox, error) : NULL;
    if (!request || !egress_add_to_update(client, id, request, error) ||
        !egress_lend_secrets(client, id, error))
        return false;
    if (json_object_size(request) == 0)
        return fail(error, ERROR_INVALID, "nothing to change; see `space update --help`");
    auto_json json_t *operation = operation_run(client, "PATCH", id, "", request, error);
    if (operation)
        output_line(name);
    return operation != NULL;
}

static bool update(Client *client, char **names, GError **error)
{
    return usage_for_each_sandbox(client, names, change, NULL, error);
}

int verb_update(char **argv)
{
    const Usage usage = {"SANDBOX...", "Changes the settings that are given, and no others.", 1,
                         ANY_NUMBER, OPTION_TABLES(sandbox_setting_options, egress_options)};
    return usage_run(&usage, argv, update);
}
