#include "cli/common/usage.h"
#include "cli/verbs.h"
#include "client/names.h"
#include "client/operation.h"

static gboolean has_memory, keeps_env;

static bool commit(Client *client, char **arguments, GError **error)
{
    auto_json json_t *request = json_pack("{sb,sb}", "memory", has_memory, "keep_env", keeps_env);
    g_autofree char *id = names_find_sandbox(client, arguments[0], error);
    if (!id || !usage_set_text(request, "template", arguments[1], error))
        return false;
    auto_json json_t *operation = operation_run(client, "POST", id, ":commit", request, error);
    output_line(json_get_string(json_object_get(operation, "result"), "template"));
    return operation != NULL;
}

int verb_commit(char **argv)
{
    static const GOptionEntry options[] = {
        OPTION_FLAG("memory", 0, &has_memory, "Keep its memory and running processes too"),
        OPTION_FLAG("keep-env", 0, &keeps_env, "Keep the variables that it was created with"),
        {0},
    };
    const Usage usage = {"SANDBOX TEMPLATE[:TAG]",
                         "Makes a template from a sandbox's disk, and prints the release.", 2, 2,
                         OPTION_TABLES(options)};
    return usage_run(&usage, argv, commit);
}
