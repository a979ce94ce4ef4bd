#include "control/cluster/node_events.h"

#include "base/log.h"
#include "control/cluster/monitor.h"
#include "control/egress/dialer_service.h"
#include "control/egress/network.h"
#include "control/egress/trust.h"
#include "control/guest/connection.h"
#include "control/idle/idle.h"
#include "control/operation/reconcile.h"
#include "control/operation/recovery.h"
#include "control/operation/runner.h"
#include "control/sandbox/snapshot.h"
#include "control/template/catalog.h"
#include "rpc/cluster_methods.h"
#include "store/store.h"

typedef void (*Report)(const char *sandbox_id, const char *node_id, SandboxState state);

/* Until the node is ready no operation starts on it, so the runner is not needed to keep order, and
 * a daemon that says that it is ready shows true states. */
static void report_before_ready(const char *sandbox_id, const char *node_id, SandboxState state)
{
    /* Other replicas may be at work on it. */
    g_autoptr(GPtrArray) pending =
        store_is_shared() || nodes_are_remote() ? NULL : operation_list_pending(sandbox_id, NULL);
    if (!pending || pending->len > 0 || !reconcile_sandbox(sandbox_id, node_id, state, NULL))
        runner_report(sandbox_id, node_id, state);
}

static void take_status(const char *node_id, const SandboxStatus *status, Report report)
{
    /* The end of a copy that was left behind is not the end of the sandbox. */
    g_autoptr(Sandbox) sandbox = nodes_are_remote() && status->state == STATE_DELETED
                                     ? sandbox_load(status->sandbox_id, NULL)
                                     : NULL;
    if (sandbox && sandbox->placement.generation > status->epoch >> GENERATION_SHIFT)
        return;
    connection_end_all(status->sandbox_id, status->state, status->epoch, status->reason);
    report(status->sandbox_id, node_id, status->state);
}

static SandboxStatus decode_status(const json_t *json)
{
    SandboxStatus status = {0};
    codec_decode(&sandbox_status_codec, json, &status);
    return status;
}

static void take_inventory(const char *node_id, const json_t *statuses)
{
    auto_json json_t *present = json_object();
    for (size_t i = 0; i < json_array_size(statuses); i++) {
        SandboxStatus status = decode_status(json_array_get(statuses, i));
        json_object_set(present, status.sandbox_id, json_true());
        network_reconcile(node_id, &status);
        take_status(node_id, &status, report_before_ready);
    }
    g_autoptr(GError) error = NULL;
    auto_json json_t *rows =
        store_rows(nodes_are_remote()
                       ? SQL("SELECT id FROM sandboxes WHERE deleted_at IS NULL AND node_id = $1",
                             SQL_TEXT(node_id))
                       : SQL("SELECT id FROM sandboxes WHERE deleted_at IS NULL"),
                   &error);
    if (!rows)
        log_error("cannot look for lost sandboxes: %s", error->message);
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const char *id = json_get_string(json_array_get(rows, i), "id");
        if (!json_object_get(present, id))
            report_before_ready(id, node_id, STATE_FAILED);
    }
    g_clear_error(&error);
    if (!recover_checkpoints(node_id, &error))
        log_error("cannot look for checkpoints that the database lacks: %s", error->message);
    store_notify(TOPIC_SNAPSHOTS, "");
}

static void on_event(const char *node_id, const json_t *event)
{
    const char *type = json_get_string(event, "type");
    SandboxStatus status = decode_status(json_object_get(event, "status"));
    if (g_strcmp0(type, "sandbox") == 0)
        take_status(node_id, &status, runner_report);
    else if (g_strcmp0(type, "sandboxes") == 0)
        take_inventory(node_id, json_object_get(event, "sandboxes"));
    else if (g_strcmp0(type, "memory_pressure") == 0)
        idle_relieve_memory(node_id);
}

static bool on_connect(const json_t *info, GError **error)
{
    trust_forget_node(json_get_string(info, "node_id"));
    const char *seed = json_get_string(info, "seed_image");
    return (nodes_are_remote() ? monitor_review_seed(error)
                               : !seed || catalog_register_seed(seed, error)) &&
           dialer_service_start(json_get_string(info, "node_id"), error);
}

const NodeWatcher node_events_watcher = {on_connect, on_event};
