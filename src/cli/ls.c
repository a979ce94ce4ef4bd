#include "cli/common/selection.h"
#include "cli/common/usage.h"
#include "cli/verbs.h"
#include "model/selector.h"

static bool list(Client *client, G_GNUC_UNUSED char **arguments, GError **error)
{
    static const Column columns[] = {
        {"ID", "id"},
        {"NAME", "name"},
        {"STATE", "state"},
        {"TEMPLATE", "template"},
        {"CREATED", "created_at", cell_age},
        {0},
    };
    auto_json json_t *selector = NULL;
    if (!selection_read(&selector, error))
        return false;
    g_autofree char *labels = selector_format(selector);
    g_autofree char *path = client_path("/v1/sandboxes?label=%s", labels);
    return usage_list(client, selector ? path : "/v1/sandboxes", columns, error);
}

int verb_ls(char **argv)
{
    const Usage usage = {"", "Lists the sandboxes, newest first.",
                         .options = OPTION_TABLES(selection_options, listing_options)};
    return usage_run(&usage, argv, list);
}
