/* Taking a checkpoint, and rolling back to one. */
#include "control/operation/checkpoint.h"

#include "base/crash_point.h"
#include "base/id.h"
#include "control/node/node.h"
#include "control/operation/lifecycle.h"
#include "control/sandbox/snapshot.h"
#include "control/service/service.h"
#include "control/tenancy/quota.h"
#include "store/store.h"

Operation *lifecycle_checkpoint(const Sandbox *sandbox, const char *label, bool is_disk_only,
                                GError **error)
{
    g_autofree char *id = id_new(SNAPSHOT_PREFIX);
    g_autoptr(Transaction) transaction = store_begin(STORE_DURABLE, error);
    if (!transaction || !snapshot_check_new(sandbox, label, error) ||
        !quota_check_copy(sandbox, error) ||
        !snapshot_insert(sandbox, &(SnapshotSpec){id, label, is_disk_only}, error))
        return NULL;
    g_autoptr(Operation) operation = operation_enqueue(
        sandbox->id, VERB_CHECKPOINT,
        &(OperationParams){.label = label, .is_disk_only = is_disk_only}, id, error);
    return operation && store_commit(transaction, error) ? g_steal_pointer(&operation) : NULL;
}

bool checkpoint_take(Job *job, GError **error)
{
    const Operation *operation = job->operation;
    SnapshotSpec spec = {.label = operation->params.label,
                         .is_passing = operation->verb != VERB_CHECKPOINT};
    auto_json json_t *provenance = sandbox_provenance(job->sandbox);
    json_object_set_new(provenance, "snapshot", codec_encode(&snapshot_spec_codec, &spec));
    SandboxCall call = {operation->sandbox_id,
                        {operation->snapshot_id},
                        .provenance = provenance,
                        .is_disk_only = operation->params.is_disk_only};
    codec_free(job->snapshot);
    job->snapshot =
        codec_new(&snapshot_status_codec,
                  node_ask(job->sandbox->node_id, WORKER_SANDBOX_CHECKPOINT, &call, error));
    return job->snapshot != NULL;
}

static bool record_checkpoint(Job *job, bool has_succeeded, GError **error)
{
    const char *id = job->operation->snapshot_id;
    json_object_set_new(job->result, "snapshot_id", json_string(id));
    return has_succeeded ? snapshot_complete(job->sandbox, job->snapshot, error)
                         : snapshot_give_up(id, error);
}

const JobKind checkpoint_job = {checkpoint_take, record_checkpoint};

Operation *lifecycle_rollback(const Sandbox *sandbox, const char *snapshot, bool restarts,
                              GError **error)
{
    g_autoptr(Transaction) transaction = store_begin(STORE_DURABLE, error);
    auto_json json_t *row = transaction ? snapshot_find(sandbox, snapshot, error) : NULL;
    if (json_object_get(row, "services_sealed") && !sandbox->services_sealed &&
        !services_expect_strays(sandbox->id, error))
        return NULL;
    g_autoptr(Operation) operation =
        row ? operation_enqueue(sandbox->id, VERB_ROLLBACK,
                                &(OperationParams){.restarts = restarts},
                                json_get_string(row, "id"), error)
            : NULL;
    /* A wake that is queued behind it has reserved only the present shape. */
    Shape shape = shape_fill(shape_from_json(json_object_get(row, "shape_json")), sandbox->shape);
    bool may_grow = restarts || !shape_equal(&shape, &sandbox->shape);
    return operation && (!may_grow || quota_reserve(operation, shape, error)) &&
                   store_commit(transaction, error)
               ? g_steal_pointer(&operation)
               : NULL;
}

/* Doing it twice loses nothing, since nobody reaches the guest until it has been recorded. */
static bool perform_rollback(Job *job, GError **error)
{
    if (!job_call(job, WORKER_SANDBOX_ROLLBACK,
                  (SandboxCall){.source.snapshot_id = job->operation->snapshot_id}, error))
        return false;
    crash_point("rollback-reverted");
    return !job->operation->params.restarts ||
           job_call(job, WORKER_SANDBOX_START, (SandboxCall){0}, error);
}

const JobKind rollback_job = {perform_rollback};
