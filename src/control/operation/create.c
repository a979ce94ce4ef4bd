#include "control/operation/create.h"

#include "base/id.h"
#include "control/egress/network.h"
#include "control/egress/own_rules.h"
#include "control/egress/trust.h"
#include "control/network/networks.h"
#include "control/node/node.h"
#include "control/operation/hook.h"
#include "control/operation/job.h"
#include "control/operation/moves.h"
#include "control/sandbox/snapshot.h"
#include "control/seal/seal.h"
#include "control/service/service.h"
#include "control/tenancy/quota.h"
#include "control/volume/volume.h"
#include "store/store.h"

static int64_t max_sandboxes = 1000;

const Setting create_settings[] = {
    {"max-sandboxes", SETTING_INT, &max_sandboxes,
     "How many sandboxes an organization may have, in any state", 1, INT32_MAX},
    {0},
};

bool create_check_quota(const char *organization_id, int64_t count, Quotas *ret, GError **error)
{
    if (!quota_find(organization_id, ret, error))
        return false;
    int64_t most = ret->sandboxes == QUOTA_NONE ? max_sandboxes : ret->sandboxes;
    return ret->sandbox_count + count <= most ||
           fail(error, ERROR_QUOTA, "the organization may have %" PRId64 " sandbox%s", most,
                most == 1 ? "" : "es");
}

IdlePolicy lifecycle_inherited_idle_policy(const Sandbox *sandbox)
{
    IdlePolicy policy = idle_policy_default();
    if (sandbox->template_idle_policy)
        idle_policy_parse(sandbox->template_idle_policy, &policy, NULL);
    return policy;
}

/* *ret stays NULL if it has none. */
static bool seal_services(const Sandbox *sandbox, const Release *release, char **ret,
                          GError **error)
{
    const SandboxSpec *spec = &sandbox->spec;
    bool restarts = json_object_size(spec->env) > 0 && !spec->keeps_services_running;
    auto_json json_t *services = services_for_create(release, spec->services, restarts, error);
    return services && (json_is_null(services) || (*ret = seal_json(services, sandbox->id, error)));
}

/* What the spec leaves open, the release gives. */
static bool insert_row(Sandbox sandbox, const Release *release, GError **error)
{
    SandboxSpec *spec = &sandbox.spec;
    auto_json json_t *env = json_object();
    json_object_update(env, release->env);
    json_object_update(env, spec->env);
    g_autofree char *env_sealed = NULL;
    g_autofree char *node_id = moves_place(release, spec, error);
    if (!node_id ||
        (json_object_size(env) > 0 && !(env_sealed = seal_json(env, sandbox.id, error))))
        return false;
    g_autofree char *services_sealed = NULL;
    if (!seal_services(&sandbox, release, &services_sealed, error))
        return false;
    sandbox.services_sealed = services_sealed;
    sandbox.node_id = node_id;
    sandbox.operation_count = 1;
    sandbox.env_sealed = env_sealed;
    sandbox.parent_id = release->parent_id;
    sandbox.source_snapshot_id =
        release->kind == RELEASE_OF_CHECKPOINT ? release->snapshot_id : NULL;
    sandbox.template_digest = release->digest;
    sandbox.default_user = release->default_user;
    sandbox.workdir = spec->workdir ?: release->workdir;
    sandbox.template_idle_policy = release->auto_lifecycle;
    sandbox.template_network_policy = release->network_policy;
    sandbox.idle_policy = lifecycle_inherited_idle_policy(&sandbox);
    spec->template = release->template;
    spec->idle_policy = spec->idle_policy ?: &sandbox.idle_policy;
    spec->network_policy = spec->network_policy ?: release->network_policy;
    return sandbox_insert(&sandbox, error);
}

Operation *create_enqueue(Sandbox draft, const CreateOptions *options, const Quotas *quotas,
                          GError **error)
{
    const Release *release = options->release;
    if (!insert_row(draft, release, error) || !volume_note_mounts(draft.id, &draft.spec, error) ||
        !networks_join_at_create(&draft, error) || !hook_run(options->hook, draft.id, error))
        return NULL;
    Source snapshot = {release->snapshot_id, .is_pooled = release->kind == RELEASE_OF_TEMPLATE};
    Source image = {.image = release->image,
                    .shape = shape_fill(draft.spec.resources, release->shape),
                    .is_cold = release->is_cold};
    OperationParams params = {release->snapshot_id ? snapshot : image, draft.spec};
    g_autoptr(Operation) create = operation_enqueue_create(&draft, &params, error);
    Shape shape = release->snapshot_id ? release->shape : image.shape;
    return create && quota_reserve_under(quotas, create, shape, error) ? g_steal_pointer(&create)
                                                                       : NULL;
}

/* The contract has a template that is not there fail the operation, not the request. */
static Operation *enqueue_doomed(Sandbox draft, const GError *miss, GError **error)
{
    auto_json json_t *refusal = error_to_json(miss);
    draft.spec.services = NULL;
    return insert_row(draft, &(Release){0}, error)
               ? operation_enqueue_create(&draft, &(OperationParams){.refusal = refusal}, error)
               : NULL;
}

static bool check_fits(const Release *release, Shape resources, GError **error)
{
    Shape fixed = release->shape;
    Shape wanted = shape_fill(resources, fixed);
    return !release->snapshot_id ||
           (wanted.vcpu == fixed.vcpu && wanted.memory_mib == fixed.memory_mib &&
            wanted.disk_mib == fixed.disk_mib) ||
           fail(error, ERROR_PRECONDITION,
                "the snapshot has %" PRId64 " vCPUs, %" PRId64 " MiB of memory and %" PRId64
                " MiB of disk, which `resources` cannot change",
                fixed.vcpu, fixed.memory_mib, fixed.disk_mib);
}

static Release *resolve(const Caller *caller, const char *template, GError **error)
{
    return id_is_valid(template, SNAPSHOT_PREFIX)
               ? snapshot_resolve(caller, template, error)
               : template_resolve(caller->organization_id, template, error);
}

static Operation *resolve_and_enqueue(const Caller *caller, SandboxSpec spec, CreateOptions options,
                                      const Quotas *quotas, GError **error)
{
    g_autoptr(GError) miss = NULL;
    g_autoptr(Release) found = options.release ? NULL : resolve(caller, spec.template, &miss);
    options.release = options.release ?: found;
    g_autofree char *id = id_new(SANDBOX_PREFIX);
    Sandbox draft = {NULL, id, caller->organization_id, caller->user_id, spec};
    if (options.release && check_fits(options.release, spec.resources, &miss))
        return create_enqueue(draft, &options, quotas, error);
    if (error_is(miss, ERROR_NOT_FOUND) || error_is(miss, ERROR_PRECONDITION))
        return enqueue_doomed(draft, miss, error);
    g_propagate_error(error, g_steal_pointer(&miss));
    return NULL;
}

Operation *lifecycle_create(const Caller *caller, const SandboxSpec *spec,
                            const CreateOptions *options, GError **error)
{
    if (!sandbox_spec_check(spec, error))
        return NULL;
    auto_json json_t *policy = NULL;
    if (spec->network_policy && !(policy = network_admit(spec->network_policy, error)))
        return NULL;
    SandboxSpec admitted = *spec;
    admitted.network_policy = policy;
    g_autoptr(Transaction) transaction =
        store_begin_in(caller->organization_id, STORE_DURABLE, error);
    Quotas quotas;
    if (!transaction || !create_check_quota(caller->organization_id, 1, &quotas, error))
        return NULL;
    auto_json json_t *mounts = volume_admit_mounts(caller, &admitted, error);
    if (!mounts)
        return NULL;
    g_autoptr(Operation) operation = resolve_and_enqueue(
        caller, admitted, options ? *options : (CreateOptions){0}, &quotas, error);
    return operation && own_rules_note_create(operation->sandbox_id, policy, error) &&
                   store_commit(transaction, error)
               ? g_steal_pointer(&operation)
               : NULL;
}

static bool perform_create(Job *job, GError **error)
{
    const OperationParams *params = &job->operation->params;
    if (params->refusal) {
        error_set_from_json(error, params->refusal);
        return false;
    }
    auto_json json_t *provenance = sandbox_provenance(job->sandbox);
    SandboxCall call = {.provenance = provenance,
                        .source = params->source,
                        .spec = params->spec,
                        .network = network_of(job->sandbox),
                        .trust = trust_offer_to_pool(job->sandbox),
                        .default_user = job->sandbox->default_user};
    return job_call(job, WORKER_SANDBOX_CREATE, call, error);
}

const JobKind create_job = {perform_create};
