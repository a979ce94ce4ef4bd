#include "cli/common/usage.h"
#include "cli/verbs.h"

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
    return usage_list(client, "/v1/sandboxes", columns, error);
}

int verb_ls(char **argv)
{
    const Usage usage = {"", "Lists the sandboxes, newest first.",
                         .options = OPTION_TABLES(listing_options)};
    return usage_run(&usage, argv, list);
}
