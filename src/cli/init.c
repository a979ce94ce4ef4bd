#include "base/log.h"
#include "cli/daemon/options.h"
#include "cli/verbs.h"
#include "cluster/settings.h"
#include "worker/cluster/lease.h"
#include "worker/settings.h"
#include "worker/state_dir.h"
#include "worker/template/setup.h"
#include "worker/worker.h"

static bool refreshes;

static const Setting settings[] = {
    {"refresh", SETTING_BOOL, &refreshes,
     "Fetch the newest kernel and build the seed template anew; existing sandboxes keep theirs"},
    {0},
};

static bool init(GError **error)
{
    pid_t daemon = 0;
    if (cluster_role_is("worker"))
        lease_set_end(0);
    if (state_dir_lock(STATE_LOCK_DAEMON, &daemon, error))
        return worker_init(refreshes, error);
    if (!daemon || refreshes || worker_settings.kernel || !setup_is_done())
        return fail_prefix(error, "stop the daemon first; its sandboxes keep running");
    g_clear_error(error);
    log_info("%s is set up, and its daemon is running", state_dir());
    return true;
}

int verb_init(char **argv)
{
    g_autoptr(GError) error = NULL;
    if (daemon_load_settings(settings,
                             "Usage: space init [OPTIONS]\n\nSets up the state directory: the "
                             "pool, the guest kernel and the seed template. Safe to repeat.",
                             argv, &error))
        init(&error);
    return daemon_report(error);
}
