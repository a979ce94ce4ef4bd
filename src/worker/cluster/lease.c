#include "worker/cluster/lease.h"

#include "base/cleanup.h"
#include "base/log.h"
#include "base/thread.h"
#include "rpc/cluster_methods.h"
#include "worker/methods.h"
#include "worker/sandbox/launch.h"
#include "worker/sandbox/lifecycle.h"
#include "worker/sandbox/registry.h"
#include "worker/warm/pool.h"

#include <string.h>

#define TICK MILLISECONDS(250)

static _Atomic Deadline lease_end = DEADLINE_NEVER;
static _Atomic bool is_surrendered;
static GThreadPool *threads;
static GMutex lock;
static GHashTable *visited; /* the ids that a thread is at, or waits for */

void lease_require(void)
{
    lease_end = 0;
}

bool lease_is_required(void)
{
    return lease_end != DEADLINE_NEVER;
}

bool lease_has_lapsed(void)
{
    return is_surrendered || deadline_poll_ms(lease_end) == 0;
}

static void apply_lease(const char *id)
{
    g_autoptr(HeldSandbox) sandbox = registry_hold(id, NULL);
    g_autoptr(GError) error = NULL;
    if (!sandbox || sandbox->state != SANDBOX_RUNNING)
        return;
    if (!lease_has_lapsed() && sandbox->is_fenced) {
        sandbox_carry_on(sandbox);
    } else if (lease_has_lapsed() && !sandbox->is_fenced) {
        sandbox->is_fenced = vm_set_paused(sandbox->vm, true, &error);
        if (error)
            log_error("cannot pause %s: %s", id, error->message);
    }
}

/* Each has a thread, so that one sandbox that is busy holds up no other. */
static void visit(void *id, G_GNUC_UNUSED void *data)
{
    apply_lease(id);
    SCOPE_LOCK(&lock);
    g_hash_table_remove(visited, id);
}

static json_t *sandbox_ids(void)
{
    auto_json json_t *statuses = registry_statuses();
    json_t *ids = json_array();
    for (size_t i = 0; i < json_array_size(statuses); i++)
        json_array_append(ids, json_object_get(json_array_get(statuses, i), "sandbox_id"));
    return ids;
}

static void visit_all(void)
{
    auto_json json_t *ids = sandbox_ids();
    SCOPE_LOCK(&lock);
    for (size_t i = 0; i < json_array_size(ids); i++) {
        const char *id = json_string_value(json_array_get(ids, i));
        if (g_hash_table_contains(visited, id))
            continue;
        char *copy = g_strdup(id);
        g_hash_table_add(visited, copy);
        g_thread_pool_push(threads, copy, NULL);
    }
}

static void *guard(G_GNUC_UNUSED void *data)
{
    /* The second round after a renewal finds those whose visit had already looked. */
    for (int rounds_left = 2;; g_usleep(TICK)) {
        if (lease_has_lapsed()) {
            if (rounds_left == 0)
                log_warning("the lease has ended; pausing every guest");
            rounds_left = 2;
            visit_all();
        } else if (rounds_left > 0) {
            rounds_left--;
            visit_all();
        }
    }
    return NULL;
}

bool lease_start(GError **error)
{
    visited = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    threads = g_thread_pool_new(visit, NULL, -1, FALSE, NULL);
    return thread_start("lease", guard, NULL, error);
}

void lease_surrender(void)
{
    is_surrendered = true;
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
    lease_end = json_get_int(call->params, "until");
    return json_object();
}

const RpcMethod lease_methods[] = {
    {WORKER_NODE_REPORT, handle_report},
    {WORKER_NODE_RENEW, handle_renew},
    {0},
};
