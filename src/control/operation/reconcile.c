#include "control/operation/reconcile.h"

#include "base/log.h"
#include "control/cluster/monitor.h"
#include "control/egress/dialer_service.h"
#include "control/egress/network.h"
#include "control/guest/connection.h"
#include "control/idle/idle.h"
#include "control/operation/moves.h"
#include "control/operation/runner.h"
#include "control/sandbox/snapshot.h"
#include "control/template/catalog.h"
#include "control/tenancy/organization.h"
#include "rpc/cluster_methods.h"
#include "store/store.h"

/* With no idle policy, since nobody has asked for one. */
static bool insert_recovered(const char *sandbox_id, const char *node_id, GError **error)
{
    log_warning("%s: the database did not know this sandbox; recovered it", sandbox_id);
    return store_run(SQL("INSERT INTO sandboxes (id, organization_id, user_id, node_id, state, "
                         "metadata_json,"
                         " auto_lifecycle_json, command_at, created_at, updated_at)"
                         " SELECT $1, organization_id, id, $2, 'creating', '{\"recovered\":true}', "
                         "'{}', $3, "
                         "$3, $3"
                         " FROM users ORDER BY id LIMIT 1",
                         SQL_TEXT(sandbox_id), SQL_TEXT(node_id), SQL_INT(clock_now())),
                     error) &&
           organization_count_sandbox(sandbox_id, 1, error);
}

/* `status` is NULL if the worker lacks the sandbox. */
static bool follow(const char *sandbox_id, const char *node_id, const json_t *status, bool is_known,
                   GError **error)
{
    /* Its new row will say that it reaches nothing. */
    if (!is_known && !network_withdraw(node_id, sandbox_id, error))
        return false;
    g_autoptr(Transaction) transaction = store_begin(STORE_DURABLE, error);
    if (!transaction || (!is_known && !insert_recovered(sandbox_id, node_id, error)))
        return false;
    g_autoptr(Sandbox) sandbox = sandbox_lock(sandbox_id, error);
    SandboxState state = status ? state_from_name(json_get_string(status, "state")) : STATE_FAILED;
    if (!sandbox || sandbox->settled == state)
        return sandbox != NULL;
    log_info("%s: is %s on its worker", sandbox_id, status ? state_name(state) : "missing");
    /* A worker suspends unasked, and gives no reason, only when its host shuts down. */
    bool was_put_away = sandbox->settled == STATE_RUNNING && state == STATE_SUSPENDED &&
                        !json_get_string(status, "reason");
    return sandbox_settle(sandbox, state, status, was_put_away ? REASON_HOST_SHUTDOWN : NULL,
                          error) &&
           store_commit(transaction, error);
}

/* In a cluster, what a worker lacks may still be in the bucket. */
static bool note_missing(const json_t *row, const char *node_id, GError **error)
{
    const char *id = json_get_string(row, "id");
    bool is_lost = node_is_lost(node_id);
    if (json_get_int(row, "is_archived"))
        return is_lost || store_run(SQL("UPDATE sandboxes SET arriving_from = archive_id,"
                                        " generation = generation + 1 WHERE id = $1",
                                        SQL_TEXT(id)),
                                    error);
    auto_json json_t *status = is_lost ? json_pack("{s:s, s:s}", "state", state_name(STATE_FAILED),
                                                   "reason", REASON_WORKER_LOST)
                                       : NULL;
    connection_end_all(id, STATE_FAILED, 0, json_get_string(status, "reason"));
    return follow(id, node_id, status, true, error);
}

/* True for a copy that was left behind. `row` is empty for a sandbox that the store lacks. */
static bool is_elsewhere(const json_t *row, const char *node_id)
{
    const char *home = json_get_string(row, "node_id");
    return nodes_are_remote() && home && !g_str_equal(home, node_id);
}

static json_t *read_place(const char *sandbox_id, GError **error)
{
    return store_row(SQL("SELECT id, state, node_id, generation, is_archived, arriving_from"
                         " FROM sandboxes WHERE id = $1",
                         SQL_TEXT(sandbox_id)),
                     error);
}

bool reconcile_sandbox(const char *sandbox_id, const char *node_id, SandboxState reported,
                       GError **error)
{
    auto_json json_t *row = read_place(sandbox_id, error);
    SandboxState stored = state_from_name(json_get_string(row, "state"));
    if (is_elsewhere(row, node_id)) {
        moves_evict(row, node_id);
        /* The runner keeps only the last report, and this one may have displaced the true one. */
        node_id = json_get_string(row, "node_id");
        reported = STATE_NONE;
    }
    /* It is not missed before it has arrived. */
    bool is_awaited =
        json_object_get(row, "arriving_from") && stored > STATE_PAUSED && stored != STATE_DELETED;
    if (!row || stored == reported || is_awaited)
        return row != NULL;

    g_autoptr(GError) cause = NULL;
    auto_json json_t *status =
        node_call(node_id, stored == STATE_DELETED ? WORKER_SANDBOX_DELETE : WORKER_SANDBOX_STATUS,
                  json_pack("{s:s}", "sandbox_id", sandbox_id), &cause);
    if (cause && !error_is(cause, ERROR_NOT_FOUND)) {
        /* A worker that comes back reports everything anew. */
        log_warning("%s: cannot reconcile: %s", sandbox_id, cause->message);
        return true;
    }
    if (stored == STATE_DELETED || (stored == STATE_NONE && !status))
        return true;
    return status ? follow(sandbox_id, node_id, status, stored != STATE_NONE, error)
                  : note_missing(row, node_id, error);
}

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

static void take_status(const char *node_id, const json_t *status, Report report)
{
    const char *sandbox_id = json_get_string(status, "sandbox_id");
    SandboxState state = state_from_name(json_get_string(status, "state"));
    int64_t epoch = json_get_int(status, "epoch");
    /* The end of a copy that was left behind is not the end of the sandbox. */
    auto_json json_t *row =
        nodes_are_remote() && state == STATE_DELETED ? read_place(sandbox_id, NULL) : NULL;
    if (json_get_int(row, "generation") > epoch >> GENERATION_SHIFT)
        return;
    connection_end_all(sandbox_id, state, epoch, json_get_string(status, "reason"));
    report(sandbox_id, node_id, state);
}

static void take_inventory(const char *node_id, const json_t *statuses)
{
    auto_json json_t *present = json_object();
    for (size_t i = 0; i < json_array_size(statuses); i++) {
        const json_t *status = json_array_get(statuses, i);
        json_object_set(present, json_get_string(status, "sandbox_id"), json_true());
        network_reconcile(node_id, status);
        take_status(node_id, status, report_before_ready);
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
    store_notify(TOPIC_SNAPSHOTS, "");
}

static void on_event(const char *node_id, const json_t *event)
{
    const char *type = json_get_string(event, "type");
    if (g_strcmp0(type, "sandbox") == 0)
        take_status(node_id, json_object_get(event, "status"), runner_report);
    else if (g_strcmp0(type, "sandboxes") == 0)
        take_inventory(node_id, json_object_get(event, "sandboxes"));
    else if (g_strcmp0(type, "memory_pressure") == 0)
        idle_relieve_memory(node_id);
}

static bool on_connect(const json_t *info, GError **error)
{
    const char *seed = json_get_string(info, "seed_image");
    return (nodes_are_remote() ? monitor_review_seed(error)
                               : !seed || catalog_register_seed(seed, error)) &&
           dialer_service_start(json_get_string(info, "node_id"), error);
}

const NodeWatcher reconcile_watcher = {on_connect, on_event};
