#include "base/cleanup.h"
#include "base/clock.h"
#include "cli/daemon/options.h"
#include "cli/verbs.h"
#include "worker/state_dir.h"
#include "worker/worker.h"

#include <poll.h>
#include <signal.h>
#include <sys/pidfd.h>

#define STOP_TIMEOUT SECONDS(10)

static bool is_confirmed;

static const Setting settings[] = {
    {"yes", SETTING_BOOL, &is_confirmed, "Confirm that all data is to be removed"},
    {0},
};

/* Only these go, in case the folder holds something else too. */
static const char *const own_entries[] = {
    "admin.token", "allow-emulation", "api",          "group.token", "node-id",
    "pool",        "pool.img",        "pool.img.new", "run",         "tls.crt",
    "url",         "instance",        "lock",         NULL};

static bool stop_daemon(GError **error)
{
    pid_t holder = 0;
    if (state_dir_lock(STATE_LOCK_DAEMON, &holder, NULL))
        return true;
    auto_fd int daemon = pidfd_open(holder, 0);
    if (pidfd_send_signal(daemon, SIGTERM, NULL, 0) == 0 &&
        deadline_wait_fd(deadline_in(STOP_TIMEOUT), daemon, POLLIN) == 0)
        pidfd_send_signal(daemon, SIGKILL, NULL, 0);
    return state_dir_lock(STATE_LOCK_DAEMON, NULL, error);
}

static bool reset(GError **error)
{
    g_autofree char *lock = state_path("lock");
    g_autofree char *instance = state_path("instance");
    if (!is_confirmed)
        return fail(error, ERROR_INVALID,
                    "this removes every sandbox, template, snapshot and secret in %s; add --yes",
                    state_dir());
    /* No daemon has ever run here, so what the folder holds is not ours. */
    if (!file_exists(lock))
        return tree_remove(instance, error);
    if (!stop_daemon(error) || !worker_tear_down(error))
        return false;
    for (const char *const *name = own_entries; *name; name++) {
        g_autofree char *path = state_path(*name);
        if (!tree_remove(path, error))
            return false;
    }
    return true;
}

int verb_reset(char **argv)
{
    g_autoptr(GError) error = NULL;
    if (daemon_load_settings(settings,
                             "Usage: space reset --yes [OPTIONS]\n\nStops the daemon and every "
                             "sandbox, unmounts the pool, and removes all data.",
                             argv, &error))
        reset(&error);
    return daemon_report(error);
}
