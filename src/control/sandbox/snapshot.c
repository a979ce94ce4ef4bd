#include "control/sandbox/snapshot.h"

#include "base/clock.h"
#include "base/crash_point.h"
#include "base/id.h"
#include "control/node/archives.h"
#include "control/node/node.h"
#include "control/seal/seal.h"
#include "control/tenancy/organization.h"
#include "store/store.h"

#include <string.h>

#define LABEL_BYTES_MAX 256
#define SELECT_SNAPSHOTS                                                                           \
    "SELECT id, sandbox_id, state, label, has_memory, size_bytes, template, template_digest,"      \
    " shape_json, created_at FROM snapshots WHERE state <> 'unused'"
#define VISIBLE " AND organization_id IN ($1, $2)"
#define SQL_VISIBLE(caller)                                                                        \
    SQL_TEXT((caller)->organization_id), SQL_TEXT(organization_also_seen(caller))

const Codec snapshot_spec_codec =
    CODEC(SnapshotSpec, FIELD(SnapshotSpec, label), FIELD(SnapshotSpec, is_passing));

static int64_t max_snapshots = 1000;

const Setting snapshot_settings[] = {
    {"max-snapshots", SETTING_INT, &max_snapshots, "How many checkpoints an organization may keep",
     0, INT32_MAX},
    {0},
};

json_t *snapshot_get(const Caller *caller, const char *id, GError **error)
{
    if (!id_is_valid(id, SNAPSHOT_PREFIX)) {
        error_set(error, ERROR_INVALID, "a snapshot's id is `snap_` and a UUID");
        return NULL;
    }
    return store_find(
        "snapshot", SQL(SELECT_SNAPSHOTS VISIBLE " AND id = $3", SQL_VISIBLE(caller), SQL_TEXT(id)),
        error);
}

json_t *snapshot_list(const Caller *caller, const char *sandbox_id, const char *before_id,
                      int64_t limit, GError **error)
{
    return store_rows(SQL(SELECT_SNAPSHOTS VISIBLE
                          " AND sandbox_id = coalesce($3, sandbox_id) AND id < $4"
                          " ORDER BY id DESC LIMIT $5",
                          SQL_VISIBLE(caller), SQL_TEXT(sandbox_id),
                          SQL_TEXT(before_id ? before_id : ID_AFTER_ALL), SQL_INT(limit)),
                      error);
}

#define GIVE_UP                                                                                    \
    "UPDATE snapshots SET state = 'unused', env_sealed = NULL, services_sealed = NULL WHERE "

static bool give_up(Sql sql, GError **error)
{
    if (!store_run(sql, error))
        return false;
    store_notify(TOPIC_SNAPSHOTS, "");
    return true;
}

bool snapshot_give_up(const char *id, GError **error)
{
    return give_up(SQL(GIVE_UP "id = $1", SQL_TEXT(id)), error);
}

bool snapshot_give_up_all(const char *sandbox_id, GError **error)
{
    return give_up(SQL(GIVE_UP "sandbox_id = $1", SQL_TEXT(sandbox_id)), error);
}

bool snapshot_delete(const Caller *caller, const char *id, GError **error)
{
    auto_json json_t *snapshot = snapshot_get(caller, id, error);
    return snapshot && snapshot_give_up(id, error);
}

static bool unseal_column(json_t *row, const char *column, const char *plain, GError **error)
{
    const char *sealed = json_get_string(row, column);
    const char *owner = json_get_string(row, "sandbox_id");
    return !sealed || json_object_set_new(row, plain, unseal_json(sealed, owner, error)) == 0;
}

Release *snapshot_resolve(const Caller *caller, const char *id, GError **error)
{
    /* The update keeps a delete waiting until the caller's operation refers to the snapshot. */
    auto_json json_t *row =
        store_find("snapshot",
                   SQL("UPDATE snapshots SET label = label"
                       " WHERE id = $3 AND state <> 'unused'" VISIBLE
                       " RETURNING *, id AS snapshot_id, sandbox_id AS parent_id",
                       SQL_VISIBLE(caller), SQL_TEXT(id)),
                   error);
    if (!row)
        return NULL;
    if (!g_str_equal(json_get_string(row, "state"), "ready")) {
        error_set(error, ERROR_PRECONDITION, "the snapshot is still being made");
        return NULL;
    }
    if (!unseal_column(row, "env_sealed", "env_json", error) ||
        !unseal_column(row, "services_sealed", "services_json", error))
        return NULL;
    Release *release = codec_new(&release_codec, g_steal_pointer(&row));
    release->kind = RELEASE_OF_CHECKPOINT;
    return release;
}

bool snapshot_insert(const Sandbox *sandbox, const SnapshotSpec *spec, GError **error)
{
    return store_run(SQL("INSERT INTO snapshots (id, organization_id, sandbox_id, node_id, state,"
                         " label, has_memory, template, template_digest, created_at)"
                         " VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)",
                         SQL_TEXT(spec->id), SQL_TEXT(sandbox->organization_id),
                         SQL_TEXT(sandbox->id), SQL_TEXT(sandbox->node_id),
                         SQL_TEXT(spec->is_passing ? "unused" : "creating"), SQL_TEXT(spec->label),
                         SQL_INT(!spec->is_disk_only), SQL_TEXT(sandbox->spec.template),
                         SQL_TEXT(sandbox->template_digest), SQL_INT(clock_now())),
                     error);
}

bool snapshot_check_new(const Sandbox *sandbox, const char *label, GError **error)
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

json_t *snapshot_find(const Sandbox *sandbox, const char *id_or_label, GError **error)
{
    return store_find(
        "snapshot of this sandbox or its ancestors",
        SQL("WITH RECURSIVE lineage (member_id, depth) AS (SELECT id, 0 FROM sandboxes WHERE id = "
            "$2"
            " UNION ALL SELECT parent_id, depth + 1 FROM lineage JOIN sandboxes ON id = member_id"
            " WHERE parent_id IS NOT NULL)"
            " SELECT id, shape_json, services_sealed"
            " FROM lineage JOIN snapshots ON sandbox_id = member_id"
            " WHERE state <> 'unused' AND organization_id = $1 AND $3 IN (id, label)"
            " AND (depth = 0 OR state = 'ready') ORDER BY id = $3 DESC, depth, id DESC LIMIT 1",
            SQL_TEXT(sandbox->organization_id), SQL_TEXT(sandbox->id), SQL_TEXT(id_or_label)),
        error);
}

bool snapshot_complete(const Sandbox *sandbox, const SnapshotStatus *status, GError **error)
{
    auto_json json_t *shape = shape_to_json(status->shape);
    auto_json json_t *idle_policy = idle_policy_to_json(sandbox->spec.idle_policy);
    return store_run(
        SQL("UPDATE snapshots SET state = 'ready', has_memory = $2, size_bytes = $3,"
            " shape_json = $4, default_user = $5, workdir = $6, env_sealed = $7,"
            " auto_lifecycle_json = $8, network_policy_json = $9, services_sealed = $10"
            " WHERE id = $1 AND state = 'creating'",
            SQL_TEXT(status->snapshot_id), SQL_INT(status->has_memory), SQL_INT(status->size_bytes),
            SQL_JSON(shape), SQL_TEXT(sandbox->default_user), SQL_TEXT(sandbox->workdir),
            SQL_TEXT(sandbox->env_sealed), SQL_JSON(idle_policy),
            SQL_JSON(sandbox->template_network_policy), SQL_TEXT(sandbox->services_sealed)),
        error);
}

static bool collect_one(const char *id, const char *node_id, GError **error)
{
    g_autoptr(GError) cause = NULL;
    if (!node_tell(node_id, WORKER_SNAPSHOT_DELETE, &(SandboxCall){.source.snapshot_id = id},
                   &cause) &&
        !error_is(cause, ERROR_NOT_FOUND))
        return rpc_error_is_broken(cause) || /* the worker's return brings the next try */
               fail(error, error_code(cause), "cannot remove %s: %s", id, cause->message);
    /* A lost worker may come back with it. As a copy it is removed then, and not recovered. */
    g_autofree char *name = archives_name(id, NULL);
    if (cause && node_is_lost(node_id) && !archives_note_copy(node_id, name, error))
        return false;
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
