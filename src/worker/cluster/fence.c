#include "worker/cluster/fence.h"

#include "base/log.h"
#include "base/thread.h"
#include "base/tool.h"
#include "rpc/cluster_methods.h"
#include "worker/cluster/lease.h"
#include "worker/jail/cgroup.h"
#include "worker/methods.h"
#include "worker/sandbox/lifecycle.h"
#include "worker/sandbox/registry.h"
#include "worker/warm/pool.h"

#include <string.h>
#include <unistd.h>

#define CGROUP_NAME "fence"
#define TICK MILLISECONDS(250)

/* Its input ends when we do. The names of a VM's other jails have a dash. It needs no program but
 * the shell, since a container's files may be gone by then. */
static const char script[] = "read -r nothing; cd \"$1\" || exit\n"
                             "for name in */; do\n"
                             "    case $name in *-* | " CGROUP_NAME "/) continue ;; esac\n"
                             "    while read -r pid; do [ \"$pid\" = 0 ] || kill -STOP \"$pid\"; "
                             "done < \"$name/cgroup.procs\"\n"
                             "done";

bool fence_remove(GError **error)
{
    return cgroup_remove(CGROUP_NAME, error);
}

/* A terminal's signals are not for it. */
static void leave_session(G_GNUC_UNUSED void *data)
{
    setsid();
}

bool fence_start(GError **error)
{
    g_autofree char *folder = cgroups_folder();
    GPid pid = 0;
    int lifeline = -1; /* never closed */
    return g_spawn_async_with_pipes(
               "/", (char **)ARGV("/bin/sh", "-c", script, "space-fence", folder), (char *[]){NULL},
               G_SPAWN_DO_NOT_REAP_CHILD | G_SPAWN_CLOEXEC_PIPES | G_SPAWN_STDOUT_TO_DEV_NULL |
                   G_SPAWN_STDERR_TO_DEV_NULL,
               leave_session, NULL, &pid, &lifeline, NULL, NULL, error) &&
           cgroup_make_for(CGROUP_NAME, pid, error);
}

static void apply_lease(const char *id)
{
    g_autoptr(HeldSandbox) sandbox = registry_hold(id, NULL);
    g_autoptr(GError) error = NULL;
    if (!sandbox || sandbox->state != STATE_RUNNING)
        return;
    if (!lease_has_lapsed() && sandbox->is_fenced) {
        sandbox_carry_on(sandbox);
    } else if (lease_has_lapsed() && !sandbox->is_fenced) {
        sandbox->is_fenced = vm_set_paused(sandbox->vm, true, &error);
        if (error)
            log_error("cannot pause %s: %s", id, error->message);
    }
}

static json_t *sandbox_ids(void)
{
    auto_json json_t *statuses = registry_statuses();
    json_t *ids = json_array();
    for (size_t i = 0; i < json_array_size(statuses); i++)
        json_array_append(ids, json_object_get(json_array_get(statuses, i), "sandbox_id"));
    return ids;
}

/* Without a lease it goes round again and again, since a guest may be on its way to running. The
 * second round after a renewal finds those whose visit had already looked. */
static void *guard(G_GNUC_UNUSED void *data)
{
    static Visitor visitor = {apply_lease};
    for (;;) {
        for (int rounds_left = 2; rounds_left > 0; g_usleep(TICK)) {
            rounds_left = lease_has_lapsed() ? 2 : rounds_left - 1;
            registry_visit(&visitor);
        }
        lease_await_lapse();
        log_warning("the lease has ended; pausing every guest");
    }
    return NULL;
}

bool fence_guard(GError **error)
{
    return thread_start("lease", guard, NULL, error);
}

void fence_all(void)
{
    lease_surrender();
    auto_json json_t *ids = sandbox_ids();
    for (size_t i = 0; i < json_array_size(ids); i++)
        apply_lease(json_string_value(json_array_get(ids, i)));
}

static json_t *count_warm(void)
{
    auto_json json_t *description = warm_describe();
    const json_t *pools = json_object_get(description, "pools");
    json_t *counts = json_object();
    for (size_t i = 0; i < json_array_size(pools); i++) {
        const json_t *pool = json_array_get(pools, i);
        const char *snapshot_id = json_get_string(pool, "snapshot_id");
        g_autofree char *name =
            snapshot_id
                ? g_strconcat("snapshots/", snapshot_id, NULL)
                : g_strconcat("images/", json_get_string(pool, "image") + strlen("sha256:"), NULL);
        json_object_set_new(counts, name,
                            json_integer(json_get_int(counts, name) + json_get_int(pool, "ready")));
    }
    return counts;
}

static json_t *handle_report(RpcCall *call, G_GNUC_UNUSED GError **error)
{
    json_t *info = node_describe(call->context);
    json_object_set_new(info, "warm", count_warm());
    return json_pack("{s:o, s:o}", "info", info, "sandboxes", sandbox_ids());
}

static json_t *handle_renew(RpcCall *call, G_GNUC_UNUSED GError **error)
{
    lease_set_end(json_get_int(call->params, "until"));
    return json_object();
}

const RpcMethod lease_methods[] = {
    {WORKER_NODE_REPORT, handle_report},
    {WORKER_NODE_RENEW, handle_renew},
    {0},
};
