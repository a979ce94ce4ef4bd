#include "cli/common/usage.h"
#include "cli/verbs.h"
#include "client/names.h"

static char **doomed;

static bool list(Client *client, const char *path, GError **error)
{
    static const Column columns[] = {
        {"ID", "id"},
        {"LABEL", "label"},
        {"SANDBOX", "sandbox_id"},
        {"TYPE", "snapshot_type"},
        {"SIZE", "size_bytes", cell_bytes},
        {"CREATED", "created_at", cell_age},
        {0},
    };
    return usage_list(client, path, columns, error);
}

static bool delete_doomed(Client *client, const char *sandbox_id, GError **error)
{
    for (char **name = doomed; *name; name++) {
        g_autofree char *id = names_find_snapshot(client, sandbox_id, *name, error);
        g_autofree char *path = id ? client_path("/v1/snapshots/%s", id) : NULL;
        if (!path || !client_do(client, "DELETE", path, NULL, error))
            return false;
        output_line(*name);
    }
    return true;
}

static bool manage(Client *client, char **arguments, GError **error)
{
    g_autofree char *id = arguments[0] ? names_find_sandbox(client, arguments[0], error) : NULL;
    if (arguments[0] && !id)
        return false;
    g_autofree char *path = names_snapshots_path(id);
    return doomed ? delete_doomed(client, id, error) : list(client, path, error);
}

int verb_snapshots(char **argv)
{
    static const GOptionEntry options[] = {
        OPTION_LIST("rm", 0, &doomed, "SNAPSHOT", "Delete this snapshot"),
        {0},
    };
    const Usage usage = {"[SANDBOX]", "Lists snapshots, newest first, or deletes some.", 0, 1,
                         OPTION_TABLES(options, listing_options)};
    return usage_run(&usage, argv, manage);
}
