#include "api/database.h"
#include "base/file.h"
#include "cli/daemon/options.h"
#include "cli/daemon/privileges.h"
#include "cli/verbs.h"
#include "worker/state_dir.h"

#include <stdio.h>

static bool migrate(GError **error)
{
    g_autofree char *data_dir = state_path("api");
    g_autofree char *token_path = state_path("admin.token");
    if (!database_url())
        return fail(error, ERROR_INVALID, "give the URL of an empty database with --database");
    if (!file_exists(data_dir))
        return fail(error, ERROR_NOT_FOUND, "no daemon has run in %s", state_dir());
    if (!state_dir_lock(STATE_LOCK_DAEMON, &(pid_t){0}, error))
        return fail_prefix(error, "stop the daemon first");
    if (!privileges_drop(API_UID, error) || !database_move(data_dir, error))
        return false;
    printf("Moved. Start the daemon with --database, and with the keys that it had, by default:\n"
           "  --master-key-file %s/master.key --admin-token-file %s\n",
           data_dir, token_path);
    return true;
}

int verb_migrate(char **argv)
{
    g_autoptr(GError) error = NULL;
    if (daemon_load_settings(NULL,
                             "Usage: space migrate --database URL [OPTIONS]\n\nMoves the data of a "
                             "stopped daemon from SQLite to PostgreSQL. Sandboxes keep running.",
                             argv, &error))
        migrate(&error);
    return daemon_report(error);
}
