#include "control/operation/recovery.h"

#include "base/log.h"
#include "control/node/node.h"
#include "control/sandbox/snapshot.h"
#include "control/seal/seal.h"
#include "control/tenancy/organization.h"
#include "control/volume/volume.h"
#include "store/store.h"

/* Fills in `sandbox`, which has its id, and borrows from `provenance` and *ret_env_sealed. */
static bool read_provenance(const json_t *provenance, const char *node_id, Sandbox *sandbox,
                            char **ret_env_sealed, GError **error)
{
    codec_decode(&sandbox_provenance_codec, provenance, sandbox);
    sandbox->node_id = node_id;
    /* The key that sealed it may be one that the database does not keep. */
    auto_json json_t *env = sandbox_env(sandbox, NULL);
    if (json_object_size(env) > 0 && !(*ret_env_sealed = seal_json(env, sandbox->id, error)))
        return false;
    sandbox->env_sealed = *ret_env_sealed;
    sandbox->user_id = sandbox->user_id ?: "";
    sandbox->organization_id = organization_or_unowned(sandbox->organization_id, error);
    return sandbox->organization_id != NULL;
}

bool recover_sandbox(const char *node_id, const SandboxStatus *status, GError **error)
{
    auto_json json_t *metadata = json_pack("{s:b}", "recovered", true);
    Sandbox sandbox = {.id = status->sandbox_id,
                       .spec = {.metadata = metadata, .idle_policy = &(IdlePolicy){0}}};
    g_autofree char *env_sealed = NULL;
    if (!read_provenance(status->provenance, node_id, &sandbox, &env_sealed, error))
        return false;
    log_warning("%s: the database did not know this sandbox; recovered it into %s", sandbox.id,
                sandbox.organization_id);
    return sandbox_insert(&sandbox, error) && volume_note_mounts(sandbox.id, &sandbox.spec, error);
}

static bool insert_checkpoint(const char *node_id, const SnapshotStatus *status, GError **error)
{
    SnapshotSpec spec = {status->snapshot_id};
    codec_decode(&snapshot_spec_codec, json_object_get(status->provenance, "snapshot"), &spec);
    /* Without a provenance of its own, it belongs to whoever has the sandbox that it is of. */
    g_autoptr(Sandbox) original =
        status->provenance ? NULL : sandbox_load(status->sandbox_id, NULL);
    auto_json json_t *provenance =
        original ? sandbox_provenance(original) : json_incref(status->provenance);
    Sandbox sandbox = {.id = status->sandbox_id ?: "", .spec.idle_policy = &(IdlePolicy){0}};
    g_autofree char *env_sealed = NULL;
    if (!read_provenance(provenance, node_id, &sandbox, &env_sealed, error))
        return false;
    log_warning("%s: the database did not know this checkpoint; recovered it into %s", spec.id,
                sandbox.organization_id);
    return snapshot_insert(&sandbox, &spec, error) && snapshot_complete(&sandbox, status, error);
}

/* A copy that a worker has of a deleted checkpoint is known too, until it has been removed. */
static bool is_known(const char *snapshot_id, bool *ret, GError **error)
{
    auto_json json_t *row =
        store_row(SQL("SELECT id FROM snapshots WHERE id = $1 UNION ALL"
                      " SELECT name FROM copies WHERE name = 'snapshots/' || $1",
                      SQL_TEXT(snapshot_id)),
                  error);
    *ret = json_object_size(row) > 0;
    return row != NULL;
}

static bool recover_checkpoint(const char *node_id, const char *id, GError **error)
{
    bool has_row = true;
    if (!is_known(id, &has_row, error))
        return false;
    if (has_row)
        return true;
    /* A checkpoint that is being deleted leaves its worker before its row goes. */
    g_autoptr(GError) cause = NULL;
    g_autoptr(SnapshotStatus) status = codec_new(
        &snapshot_status_codec, node_ask(node_id, WORKER_SNAPSHOT_STATUS,
                                         &(SandboxCall){.source.snapshot_id = id}, &cause));
    if (!status) {
        if (!error_is(cause, ERROR_NOT_FOUND))
            log_warning("cannot recover %s: %s", id, cause->message);
        return true;
    }
    g_autoptr(Transaction) transaction = store_begin(STORE_DURABLE, error);
    return transaction && is_known(id, &has_row, error) &&
           (has_row || insert_checkpoint(node_id, status, error)) &&
           store_commit(transaction, error);
}

bool recover_checkpoints(const char *node_id, GError **error)
{
    auto_json json_t *result = node_call(node_id, WORKER_SNAPSHOT_LIST, NULL, error);
    g_autoptr(GPtrArray) snapshots =
        codec_list(&snapshot_status_codec, json_incref(json_object_get(result, "snapshots")));
    for (guint i = 0; snapshots && i < snapshots->len; i++)
        if (!recover_checkpoint(node_id, ((SnapshotStatus *)snapshots->pdata[i])->snapshot_id,
                                error))
            return false;
    return result != NULL;
}
