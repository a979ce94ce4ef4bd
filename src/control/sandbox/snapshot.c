#include "control/sandbox/snapshot.h"

#include "base/crash_point.h"
#include "base/id.h"
#include "control/egress/network.h"
#include "control/node/node.h"
#include "control/operation/lifecycle.h"
#include "control/seal/seal.h"
#include "store/store.h"

#include <string.h>

#define LABEL_BYTES_MAX 256
#define SELECT_SNAPSHOTS                                                                           \
    "SELECT id, sandbox_id, state, label, has_memory, size_bytes, template, template_digest,"      \
    " shape_json, created_at FROM snapshots WHERE organization_id = $1 AND state <> 'unused'"

static int64_t max_snapshots = 1000;

const Setting snapshot_settings[] = {
    {"max-snapshots", SETTING_INT, &max_snapshots, "How many checkpoints an organization may keep",
     0, INT32_MAX},
    {0},
};

json_t *snapshot_get(const Caller *caller, const char *id, GError **error)
{
    if (!id_is_valid(id, "snap_")) {
        error_set(error, ERROR_INVALID, "a snapshot's id is `snap_` and a UUID");
        return NULL;
    }
    return store_find(
        "snapshot",
        SQL(SELECT_SNAPSHOTS " AND id = $2", SQL_TEXT(caller->organization_id), SQL_TEXT(id)),
        error);
}

json_t *snapshot_list(const Caller *caller, const char *sandbox_id, const char *before_id,
                      int64_t limit, GError **error)
{
    return store_rows(SQL(SELECT_SNAPSHOTS " AND sandbox_id = coalesce($2, sandbox_id) AND id < $3"
                                           " ORDER BY id DESC LIMIT $4",
                          SQL_TEXT(caller->organization_id), SQL_TEXT(sandbox_id),
                          SQL_TEXT(before_id ? before_id : ID_AFTER_ALL), SQL_INT(limit)),
                      error);
}

static bool mark_unused(const char *id, GError **error)
{
    if (!store_run(SQL("UPDATE snapshots SET state = 'unused', env_sealed = NULL WHERE id = $1",
                       SQL_TEXT(id)),
                   error))
        return false;
    store_notify(TOPIC_SNAPSHOTS, "");
    return true;
}

bool snapshot_delete(const Caller *caller, const char *id, GError **error)
{
    auto_json json_t *snapshot = snapshot_get(caller, id, error);
    return snapshot && mark_unused(id, error);
}

Release *snapshot_resolve(const char *organization_id, const char *id, GError **error)
{
    /* The update keeps a delete waiting until the caller's operation refers to the snapshot. */
    auto_json json_t *row =
        store_find("snapshot",
                   SQL("UPDATE snapshots SET label = label"
                       " WHERE organization_id = $1 AND id = $2 AND state <> 'unused'"
                       " RETURNING *, id AS snapshot_id, sandbox_id AS parent_id",
                       SQL_TEXT(organization_id), SQL_TEXT(id)),
                   error);
    if (!row)
        return NULL;
    if (!g_str_equal(json_get_string(row, "state"), "ready")) {
        error_set(error, ERROR_PRECONDITION, "the snapshot is still being made");
        return NULL;
    }
    const char *env = json_get_string(row, "env_sealed");
    if (env && json_object_set_new(row, "env_json",
                                   unseal_json(env, json_get_string(row, "sandbox_id"), error)) < 0)
        return NULL;
    return release_from_row(g_steal_pointer(&row));
}

static char *insert(const Sandbox *sandbox, const char *state, const char *label, bool has_memory,
                    GError **error)
{
    g_autofree char *id = id_new("snap_");
    return store_run(SQL("INSERT INTO snapshots (id, organization_id, sandbox_id, node_id, state,"
                         " label, has_memory, template, template_digest, created_at)"
                         " VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)",
                         SQL_TEXT(id), SQL_TEXT(sandbox->organization_id), SQL_TEXT(sandbox->id),
                         SQL_TEXT(sandbox->node_id), SQL_TEXT(state), SQL_TEXT(label),
                         SQL_INT(has_memory), SQL_TEXT(sandbox->template),
                         SQL_TEXT(sandbox->template_digest), SQL_INT(clock_now())),
                     error)
               ? g_steal_pointer(&id)
               : NULL;
}

char *snapshot_insert_passing(const Sandbox *sandbox, GError **error)
{
    return insert(sandbox, "unused", NULL, true, error);
}

static bool check_checkpoint(const Sandbox *sandbox, const char *label, GError **error)
{
    if (label && strlen(label) > LABEL_BYTES_MAX)
        return fail_field(error, "label", "`label` is over %d bytes", LABEL_BYTES_MAX);
    auto_json json_t *kept =
        store_row(SQL("SELECT count(*) AS count, coalesce((SELECT max_snapshots FROM organizations"
                      " WHERE id = $1), $2) AS quota FROM snapshots"
                      " WHERE organization_id = $1 AND state <> 'unused'",
                      SQL_TEXT(sandbox->organization_id), SQL_INT(max_snapshots)),
                  error);
    int64_t quota = json_get_int(kept, "quota");
    return kept &&
           (json_get_int(kept, "count") < quota ||
            fail(error, ERROR_QUOTA, "the organization may keep %" PRId64 " checkpoints", quota));
}

Operation *lifecycle_checkpoint(const Sandbox *sandbox, const char *label, bool is_disk_only,
                                GError **error)
{
    g_autoptr(Transaction) transaction = store_begin(STORE_DURABLE, error);
    if (!transaction || !check_checkpoint(sandbox, label, error))
        return NULL;
    g_autofree char *id = insert(sandbox, "creating", label, !is_disk_only, error);
    g_autoptr(Operation) operation =
        id ? operation_enqueue(sandbox->id, VERB_CHECKPOINT,
                               json_pack("{s:b}", "disk_only", is_disk_only), id, error)
           : NULL;
    return operation && store_commit(transaction, error) ? g_steal_pointer(&operation) : NULL;
}

bool snapshot_take(Job *job, GError **error)
{
    const Operation *operation = job->operation;
    json_t *params = json_pack("{s:s, s:s, s:b}", "sandbox_id", operation->sandbox_id,
                               "snapshot_id", operation->snapshot_id, "disk_only",
                               json_get_bool(operation->params, "disk_only"));
    return json_object_update_new(
               job->notes,
               node_call(job->sandbox->node_id, WORKER_SANDBOX_CHECKPOINT, params, error)) == 0;
}

static bool record_checkpoint(Job *job, bool has_succeeded, GError **error)
{
    const char *id = job->operation->snapshot_id;
    const Sandbox *sandbox = job->sandbox;
    if (!has_succeeded)
        return mark_unused(id, error);
    json_object_set_new(job->result, "snapshot_id", json_string(id));
    return store_run(SQL("UPDATE snapshots SET state = 'ready', has_memory = $2, size_bytes = $3,"
                         " shape_json = $4, default_user = $5, workdir = $6, env_sealed = $7,"
                         " auto_lifecycle_json = $8, network_policy_json = $9"
                         " WHERE id = $1 AND state = 'creating'",
                         SQL_TEXT(id), SQL_INT(json_get_bool(job->notes, "has_memory")),
                         SQL_INT(json_get_int(job->notes, "size_bytes")),
                         SQL_JSON(json_object_get(job->notes, "shape")),
                         SQL_TEXT(sandbox->default_user), SQL_TEXT(sandbox->workdir),
                         SQL_TEXT(json_get_string(sandbox->row, "env_sealed")),
                         SQL_JSON(json_object_get(sandbox->row, "auto_lifecycle_json")),
                         SQL_JSON(network_template_default(sandbox))),
                     error);
}

const JobKind checkpoint_job = {snapshot_take, record_checkpoint};

Operation *lifecycle_rollback(const Sandbox *sandbox, const char *snapshot, bool restarts,
                              GError **error)
{
    g_autoptr(Transaction) transaction = store_begin(STORE_DURABLE, error);
    if (!transaction)
        return NULL;
    auto_json json_t *row = store_find(
        "snapshot of this sandbox",
        SQL(SELECT_SNAPSHOTS " AND sandbox_id = $2 AND $3 IN (id, label)"
                             " ORDER BY id = $3 DESC, id DESC LIMIT 1",
            SQL_TEXT(sandbox->organization_id), SQL_TEXT(sandbox->id), SQL_TEXT(snapshot)),
        error);
    g_autoptr(Operation) operation =
        row ? operation_enqueue(sandbox->id, VERB_ROLLBACK,
                                json_pack("{s:b}", "restarts", restarts),
                                json_get_string(row, "id"), error)
            : NULL;
    return operation && store_commit(transaction, error) ? g_steal_pointer(&operation) : NULL;
}

/* Doing it twice loses nothing, since nobody reaches the guest until it has been recorded. */
static bool perform_rollback(Job *job, GError **error)
{
    if (!job_call(job, WORKER_SANDBOX_ROLLBACK,
                  json_pack("{s:s}", "snapshot_id", job->operation->snapshot_id), error))
        return false;
    crash_point("rollback-reverted");
    return !json_get_bool(job->operation->params, "restarts") ||
           job_call(job, WORKER_SANDBOX_START, NULL, error);
}

const JobKind rollback_job = {perform_rollback};

static bool collect_one(const char *id, const char *node_id, GError **error)
{
    g_autoptr(GError) cause = NULL;
    auto_json json_t *reply =
        node_call(node_id, WORKER_SNAPSHOT_DELETE, json_pack("{s:s}", "snapshot_id", id), &cause);
    if (!reply && !error_is(cause, ERROR_NOT_FOUND))
        return rpc_error_is_broken(cause) || /* the worker's return brings the next try */
               fail(error, error_code(cause), "cannot remove %s: %s", id, cause->message);
    crash_point("snapshot-collected");
    return store_run(SQL("DELETE FROM snapshots WHERE id = $1", SQL_TEXT(id)), error);
}

bool snapshot_collect(GError **error)
{
    auto_json json_t *rows = store_rows(
        SQL("SELECT id, node_id FROM snapshots WHERE state = 'unused' AND id NOT IN"
            " (SELECT snapshot_id FROM operations WHERE completed_at IS NULL"
            " AND snapshot_id IS NOT NULL)"
            " AND id NOT IN (SELECT snapshot_id FROM releases WHERE snapshot_id IS NOT NULL)"),
        error);
    bool is_ok = rows != NULL;
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        is_ok = collect_one(json_get_string(row, "id"), json_get_string(row, "node_id"),
                            is_ok ? error : NULL) &&
                is_ok;
    }
    return is_ok;
}
