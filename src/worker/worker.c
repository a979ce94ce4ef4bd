#include "worker/worker.h"

#include "base/id.h"
#include "base/log.h"
#include "base/socket.h"
#include "base/tool.h"
#include "worker/cluster/fence.h"
#include "worker/cluster/lease.h"
#include "worker/cluster/moving.h"
#include "worker/egress/dialer_link.h"
#include "worker/housekeeping.h"
#include "worker/methods.h"
#include "worker/sandbox/adopt.h"
#include "worker/sandbox/pressure.h"
#include "worker/sandbox/trim.h"
#include "worker/state_dir.h"
#include "worker/template/setup.h"
#include "worker/volume/methods.h"
#include "worker/volume/server.h"
#include "worker/warm/pool.h"
#include "worker/warm/sizes.h"

#include <signal.h>

static const RpcMethod *const method_tables[] = {
    node_methods,  sandbox_methods, dialer_link_methods, image_methods,
    lease_methods, moving_methods,  volume_methods,      NULL};

static Node node;
static const RpcServer server = {method_tables, &node};
static int listener = -1;

/* A first set-up takes minutes and can be repeated, so SIGTERM may cut it short. */
static bool set_up_host(bool refreshes, GError **error)
{
    sigset_t terminate;
    sigset_t earlier;
    sigemptyset(&terminate);
    sigaddset(&terminate, SIGTERM);
    pthread_sigmask(SIG_UNBLOCK, &terminate, &earlier);
    if (state_dir_lock(STATE_LOCK_WORKER, NULL, error))
        node.seed_image = setup_host(refreshes, error);
    pthread_sigmask(SIG_SETMASK, &earlier, NULL);
    return node.seed_image != NULL;
}

/* Adoption comes before the boot, so that the boot's VM is not taken for an orphan. */
static bool set_up(bool refreshes, bool *ret_knows_all, GError **error)
{
    if (!set_up_host(refreshes, error) || !gateways_prepare(error) ||
        !volume_servers_prepare(error) ||
        (node.node_id && !volume_storage_open(node.node_id, error)) || !fence_remove(error))
        return false;
    *ret_knows_all = sandboxes_adopt();
    if ((lease_is_required() && !fence_start(error)) || !setup_seed_base(node.seed_image, error))
        return false;
    if (*ret_knows_all)
        setup_collect();
    const Machine *machine = machine_choose(NULL, NULL);
    log_info("guests run on %s, %s", machine->runtime->name,
             machine->is_emulated ? "emulated: far slower than on KVM, and a weaker boundary"
                                  : "with KVM");
    return true;
}

bool worker_init(bool refreshes, GError **error)
{
    bool knows_all = false;
    if (!set_up(refreshes, &knows_all, error))
        return false;
    storage_empty_trash();
    g_auto(GStrv) jails = cgroups_list();
    return *jails || cgroup_remove("", error);
}

static bool open_socket(const char *path, uid_t api_uid, GError **error)
{
    listener = socket_listen_unix(path, 0600, error);
    return listener >= 0 &&
           (lchown(path, api_uid, api_uid) == 0 || fail_errno(error, "cannot hand over %s", path));
}

static bool host_is_shutting_down(void)
{
    return file_exists("/run/systemd/system") &&
           tool_run(ARGV("sh", "-c", "[ \"$(systemctl is-system-running)\" = stopping ]"), NULL,
                    NULL, NULL);
}

bool worker_run(const char *socket_path, uid_t api_uid, const char *dialer_socket,
                const char *link_socket, GError **error)
{
    sigset_t endings;
    sigemptyset(&endings);
    sigaddset(&endings, SIGTERM);
    sigaddset(&endings, SIGPWR);

    if (link_socket) {
        moving_use_link(link_socket);
        lease_set_end(0);
    }
    bool knows_all = false;
    g_autofree char *fresh_id = id_new("node_");
    node.node_id = state_dir_remember("node-id", fresh_id, error);
    if (!node.node_id || !dialer_link_open(dialer_socket, error) ||
        !set_up(false, &knows_all, error) || !housekeeping_start(knows_all, error) ||
        !storage_start_growing(error) || !pressure_start(error) || !trim_start(error) ||
        (link_socket && !fence_guard(error)) || !warm_sizes_start(node.seed_image, error) ||
        !open_socket(socket_path, api_uid, error) || !rpc_serve(listener, &server, error))
        return false;

    int ending = 0;
    sigwait(&endings, &ending);
    shutdown(listener, SHUT_RDWR);
    warm_stop();
    if (ending == SIGPWR || host_is_shutting_down()) {
        log_info("the host is shutting down; suspending every sandbox");
        sandboxes_suspend_all();
    }
    if (link_socket)
        fence_all();
    return true;
}

bool worker_tear_down(GError **error)
{
    return state_dir_lock(STATE_LOCK_WORKER, NULL, error) && cgroups_remove_all(error) &&
           storage_unmount(error);
}
