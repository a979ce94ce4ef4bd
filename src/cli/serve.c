#include "api/api.h"
#include "api/database.h"
#include "api/listener.h"
#include "base/cleanup.h"
#include "base/crash_point.h"
#include "base/id.h"
#include "base/log.h"
#include "base/portable.h"
#include "base/public_error.h"
#include "base/socket.h"
#include "base/thread.h"
#include "cli/daemon/dialer_role.h"
#include "cli/daemon/options.h"
#include "cli/daemon/privileges.h"
#include "cli/daemon/service.h"
#include "cli/daemon/settings_check.h"
#include "cli/daemon/supervisor.h"
#include "cli/verbs.h"
#include "cluster/link.h"
#include "cluster/settings.h"
#include "control/node/node.h"
#include "worker/runtime/machine.h"
#include "worker/state_dir.h"
#include "worker/worker.h"

#include <string.h>
#include <sys/resource.h>

#define TOKEN_BYTES 24

/* The link of `space serve --role worker`. It takes the api's place, with its uid and its
 * folder. */
static LinkLaunch link_launch = {.listener = -1, .worker_listener = -1};
static char *link_socket; /* NULL unless this is a worker of a cluster */

/* In the supervisor, before any role starts. */
static bool prepare_link(const char *data_dir, const char *worker_socket, GError **error)
{
    link_launch.data_dir = data_dir;
    link_launch.worker_socket = worker_socket;
    link_socket = state_path("run", "link.sock");
    return (link_launch.worker_listener = socket_listen_unix(link_socket, 0600, error)) >= 0 &&
           (link_launch.listener = socket_listen_tcp(cluster_settings.listen, error)) >= 0;
}

static bool run_link(GError **error)
{
    dialer_role_leave();
    service_notify_ready();
    return privileges_drop(API_UID, error) && link_run(&link_launch, error);
}

static ApiLaunch api = {.listener = -1};

static void *announce_readiness(G_GNUC_UNUSED void *data)
{
    if (!api.worker_socket || node_wait_ready(NULL, DEADLINE_NEVER, NULL))
        service_notify_ready();
    return NULL;
}

static bool run_api(GError **error)
{
    dialer_role_leave();
    return privileges_drop(API_UID, error) &&
           thread_start("ready", announce_readiness, NULL, error) && api_run(&api, error);
}

static bool run_worker(GError **error)
{
    fd_clear(&api.listener);
    dialer_role_leave();
    fd_clear(&link_launch.listener);
    fd_clear(&link_launch.worker_listener);
    return worker_run(api.worker_socket, API_UID, dialer_role_socket(), link_socket, error);
}

/* The CLI finds the local daemon by these files. */
static bool announce_url(GError **error)
{
    g_autofree char *address = socket_local_address(api.listener);
    g_autofree char *certificate = listener_certificate();
    g_autofree char *certificate_path = state_path("tls.crt");
    if (certificate &&
        !file_ensure(certificate_path, certificate, strlen(certificate), 0644, error))
        return false;
    g_autofree char *url = g_strdup_printf("%s://%s\n", certificate ? "https" : "http", address);
    g_autofree char *path = state_path("url");
    log_info("listening on %s", address);
    return file_ensure(path, url, strlen(url), 0644, error);
}

/* One that is given goes to the state directory too, for the local CLI. */
static char *settle_admin_token(GError **error)
{
    g_autofree char *given = NULL;
    g_autofree char *path = state_path("admin.token");
    if (!database_read_admin_token(&given, error))
        return NULL;
    if (given)
        return file_ensure(path, given, strlen(given), 0600, error) ? g_steal_pointer(&given)
                                                                    : NULL;
    g_autofree char *digits = random_hex(TOKEN_BYTES);
    g_autofree char *fresh = g_strconcat("e2b_", digits, NULL);
    return state_dir_remember("admin.token", fresh, error);
}

static void raise_descriptor_limit(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
}

static bool prepare_api(GError **error)
{
    api.admin_token = settle_admin_token(error);
    if (!api.admin_token || !service_share_token(api.admin_token, error))
        return false;
    if (cluster_role_is("api") &&
        (api.cluster_listener = socket_listen_tcp(cluster_settings.listen, error)) < 0)
        return false;
    api.listener = socket_listen_tcp(daemon_listen_address, error);
    return api.listener >= 0 && announce_url(error);
}

static bool prepare(char **argv, GError **error)
{
    pid_t holder = 0;
    bool has_worker = !cluster_role_is("api");
    g_autofree char *run = state_path("run");
    if (!state_dir_lock(STATE_LOCK_DAEMON, &holder, error) || !settings_check(false, error) ||
        (has_worker && !machines_check_accelerator(error)))
        return false;
    raise_descriptor_limit();
    crash_point_init();
    error_hide_state_dir(state_dir());
    api.data_dir = state_path("api");
    api.worker_socket = has_worker ? path_join(run, "worker.sock") : NULL;
    if (!directory_make(run, 0755, error) ||
        !privileges_give_folder(api.data_dir, API_UID, error) ||
        (has_worker && !dialer_role_prepare(argv, error)))
        return false;
    return cluster_role_is("worker") ? prepare_link(api.data_dir, api.worker_socket, error)
                                     : prepare_api(error);
}

/* Before 2.76, GLib's slice allocator keeps about 20 KiB of each thread in a burst of connections.
 * It reads its setting before main, so the program starts over. If that fails, it only goes on. */
static void avoid_slice_allocator(char **argv)
{
    if (!glib_check_version(2, 76, 0) || g_getenv("G_SLICE"))
        return;
    g_autofree char *program = program_beside_ours("space-server");
    if (g_setenv("G_SLICE", "always-malloc", TRUE))
        program_exec(program, argv);
}

int verb_serve(char **argv)
{
    avoid_slice_allocator(argv);
    g_autoptr(GError) error = NULL;
    if (!daemon_load_settings(NULL,
                              "Usage: space serve [OPTIONS]\n\nRuns the daemon, after `space init` "
                              "if that is needed. Sandboxes keep running when it stops.",
                              argv, &error))
        return daemon_report(error);
    dialer_role_resume();
    if (!prepare(argv, &error))
        return daemon_report(error);
    DaemonRole roles[] = {{"api", run_api},
                          {"worker", run_worker, .hears_power_signal = true},
                          {"dialer", dialer_role_run},
                          {0}};
    if (cluster_role_is("worker"))
        roles[0] = (DaemonRole){"link", run_link};
    if (cluster_role_is("api"))
        roles[1] = (DaemonRole){0};
    return supervisor_run(roles);
}
