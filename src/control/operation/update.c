/* Changing a sandbox's metadata, resources and policies. */
#include "control/egress/credential.h"
#include "control/egress/network.h"
#include "control/egress/own_rules.h"
#include "control/egress/trust.h"
#include "control/node/node.h"
#include "control/operation/hook.h"
#include "control/operation/job.h"
#include "control/operation/lifecycle.h"
#include "control/tenancy/quota.h"
#include "rpc/egress_methods.h"
#include "store/store.h"

static bool check_resources(const Sandbox *sandbox, Shape resources, GError **error)
{
    if (resources.disk_mib && resources.disk_mib < sandbox->shape.disk_mib)
        return fail_field(error, "resources.disk_mib",
                          "the disk has %" PRId64 " MiB, and cannot shrink",
                          sandbox->shape.disk_mib);
    return fields_check_shape(resources, error);
}

Operation *lifecycle_update(const Sandbox *sandbox, const SandboxChange *change, GError **error)
{
    if (!fields_check_metadata(change->metadata, error) ||
        !check_resources(sandbox, change->resources, error))
        return NULL;
    auto_json json_t *idle_policy =
        change->idle_policy ? idle_policy_to_json(change->idle_policy) : NULL;
    Shape size = {0, change->resources.memory_mib, change->resources.disk_mib};
    OperationParams params = {.source.shape = size,
                              .network_policy = change->network_policy,
                              .metadata = change->metadata,
                              .idle_policy = idle_policy,
                              .vcpu = change->resources.vcpu,
                              .user_id = change->user_id,
                              .hook = change->hook};
    g_autoptr(Transaction) transaction = store_begin(STORE_DURABLE, error);
    g_autoptr(Operation) operation =
        transaction ? operation_enqueue(sandbox->id, VERB_UPDATE, &params, NULL, error) : NULL;
    return operation &&
                   (!(size.memory_mib || size.disk_mib) || quota_reserve(operation, size, error)) &&
                   store_commit(transaction, error)
               ? g_steal_pointer(&operation)
               : NULL;
}

/* Its number is a time, so that it still rises for a worker after the database was restored. */
static PolicyRevision next_revision(const Job *job)
{
    return (PolicyRevision){job->operation->params.network_policy,
                            MAX(job->operation->created_at, job->sandbox->network_revision + 1)};
}

/* A size that it has already needs no worker that can resize. */
static bool resize(Job *job, GError **error)
{
    Shape size = job->operation->params.source.shape;
    Shape shape = shape_fill(size, job->sandbox->shape);
    return shape_equal(&shape, &job->sandbox->shape) ||
           (node_require_protocol(job->sandbox->node_id, PROTOCOL_0_2, "a resize", error) &&
            quota_check_excess(job->sandbox, error) &&
            job_call(job, WORKER_SANDBOX_RESIZE, (SandboxCall){.source.shape = size}, error));
}

/* The network last: once the worker has a policy, the store must get it too. */
static bool perform_update(Job *job, GError **error)
{
    const Sandbox *sandbox = job->sandbox;
    SandboxCall call = {sandbox->id, .vcpu = job->operation->params.vcpu,
                        .network = next_revision(job)};
    if (!resize(job, error))
        return false;
    if (call.vcpu && !node_tell(sandbox->node_id, WORKER_SANDBOX_SET_CPU, &call, error))
        return false;
    if (!call.network.policy)
        return true;
    if (!node_tell(sandbox->node_id, WORKER_SANDBOX_SET_NETWORK, &call, error))
        return false;
    /* After that, so that a guest cannot put off a policy by not answering. */
    if (sandbox->settled == STATE_RUNNING)
        trust_offer(sandbox, call.network.policy);
    return true;
}

static bool record_network(const Job *job, GError **error)
{
    json_t *policy = job->operation->params.network_policy;
    if (!policy)
        return true;
    const Sandbox *sandbox = job->sandbox;
    g_autoptr(NetworkPolicy) before = network_policy_of(sandbox, error);
    g_autoptr(NetworkPolicy) after = before ? network_policy_from_json(policy, NULL, error) : NULL;
    return after && credential_note_policy(sandbox->id, before, after, error) &&
           own_rules_note_update(sandbox->id, before, after,
                                 g_strcmp0(job->operation->params.user_id, sandbox->user_id) == 0,
                                 error) &&
           sandbox_set_network(sandbox->id, next_revision(job), error);
}

static bool record_update(Job *job, bool has_succeeded, GError **error)
{
    if (!has_succeeded)
        return true;
    const OperationParams *params = &job->operation->params;
    Sandbox *sandbox = job->sandbox;
    SandboxSpec *spec = &sandbox->spec;
    spec->metadata = params->metadata ?: spec->metadata;
    spec->resources = shape_fill(params->source.shape, spec->resources);
    spec->resources.vcpu = params->vcpu ?: spec->resources.vcpu;
    if (params->idle_policy)
        idle_policy_parse(params->idle_policy, &sandbox->idle_policy, NULL);
    return record_network(job, error) && hook_run(params->hook, sandbox->id, error) &&
           sandbox_update(sandbox->id, spec, error);
}

const JobKind update_job = {perform_update, record_update};
