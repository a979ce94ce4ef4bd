#include "cli/common/usage.h"
#include "cli/verbs.h"

static bool show(Client *client, const char *id, G_GNUC_UNUSED const char *name,
                 G_GNUC_UNUSED void *data, GError **error)
{
    auto_json json_t *sandbox = client_get_sandbox(client, id, error);
    if (sandbox)
        output_json(sandbox);
    return sandbox != NULL;
}

static bool inspect(Client *client, char **names, GError **error)
{
    return usage_for_each_sandbox(client, names, show, NULL, error);
}

int verb_inspect(char **argv)
{
    static gboolean is_ignored;
    static const GOptionEntry options[] = {
        OPTION_FLAG("json", 0, &is_ignored, "Print JSON (the default)"),
        {0},
    };
    const Usage usage = {"SANDBOX...", "Prints a JSON object for each sandbox.", 1, ANY_NUMBER,
                         OPTION_TABLES(options)};
    return usage_run(&usage, argv, inspect);
}
