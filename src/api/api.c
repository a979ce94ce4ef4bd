#include "api/api.h"

#include "api/database.h"
#include "api/description.h"
#include "api/e2b/front.h"
#include "api/listener.h"
#include "api/ports/preview.h"
#include "api/router.h"
#include "api/ssh/sftp.h"
#include "base/thread.h"
#include "control/audit/audit.h"
#include "control/builds/download.h"
#include "control/builds/registry.h"
#include "control/builds/runner.h"
#include "control/builds/settings.h"
#include "control/cluster/cluster.h"
#include "control/cluster/monitor.h"
#include "control/cluster/node_events.h"
#include "control/egress/approval.h"
#include "control/egress/authority.h"
#include "control/egress/network.h"
#include "control/guest/connection.h"
#include "control/idle/idle.h"
#include "control/idle/retention.h"
#include "control/idle/uptime.h"
#include "control/operation/create.h"
#include "control/operation/runner.h"
#include "control/sandbox/snapshot.h"
#include "control/tenancy/rate.h"
#include "control/tenancy/removal.h"
#include "control/volume/volume.h"
#include "store/replica.h"

#include <malloc.h>
#include <openssl/crypto.h>
#include <signal.h>

// clang-format off
const Setting *const api_setting_tables[] = {
    approval_settings,
    audit_settings,
    build_setting_table,
    create_settings,
    volume_settings,
    database_settings,
    e2b_settings,
    activity_settings,
    idle_settings,
    listener_settings,
    preview_settings,
    replica_settings,
    retention_settings,
    router_settings,
    snapshot_settings,
    NULL,
};
// clang-format on

/* Each has a thread, and up to three descriptors. */
#define CONNECTIONS_MAX 8192
#define TRIM_SECONDS 10

static HttpServer server = {.handle = router_dispatch, .max_connections = CONNECTIONS_MAX};

bool api_prepare(int trial_socket, const char *data_dir, GError **error)
{
    /* Small freed blocks would pin the top of each thread's arena, where no trim reaches. */
    mallopt(M_MXFAST, 0);
    /* Other threads are still at work when the process exits. */
    OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, NULL);
    if (!listener_prepare(trial_socket, error) || !preview_check_settings(error) ||
        !download_prepare(error) || !registry_check_settings(error) ||
        !network_load_settings(error))
        return false;
    server.tls = listener_tls();
    sftp_open_host_files();
    description_document(); /* so that the first request does not wait for it */
    return database_prepare(data_dir, error);
}

static bool start_core(const ApiLaunch *launch, GError **error)
{
    if (!launch->worker_socket)
        node_expect_remote(&node_events_watcher);
    return database_open(launch->data_dir, error) && uptime_beat(error) &&
           auth_bootstrap(launch->admin_token, error) && authority_start(error) &&
           audit_start(error) && runner_start(error) && retention_start(error) &&
           (launch->worker_socket
                ? node_start(launch->worker_socket, &node_events_watcher, error)
                : cluster_start(launch->cluster_listener, error) && monitor_start(error)) &&
           idle_start(error) && builds_start(error) && rate_start(error) && removal_start(error);
}

static void *serve(void *listener)
{
    http_serve(&server, GPOINTER_TO_INT(listener));
    return NULL;
}

/* There is nothing to wind down: the next process takes up whatever is in flight. */
bool api_run(const ApiLaunch *launch, GError **error)
{
    if (!start_core(launch, error) ||
        !thread_start("accept", serve, GINT_TO_POINTER(launch->listener), error))
        return false;
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    /* The allocator would keep what a burst of connections took. */
    while (sigtimedwait(&signals, NULL, &(struct timespec){.tv_sec = TRIM_SECONDS}) < 0)
        malloc_trim(0);
    bool is_stored = audit_flush(error) && activity_store(error);
    replica_leave();
    return is_stored;
}
