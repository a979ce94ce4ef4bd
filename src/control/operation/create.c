#include "control/operation/create.h"

#include "base/id.h"
#include "control/egress/network.h"
#include "control/egress/own_rules.h"
#include "control/node/node.h"
#include "control/operation/job.h"
#include "control/operation/moves.h"
#include "control/sandbox/snapshot.h"
#include "control/seal/seal.h"
#include "control/tenancy/organization.h"
#include "store/store.h"

static int64_t max_sandboxes = 1000;

const Setting create_settings[] = {
    {"max-sandboxes", SETTING_INT, &max_sandboxes,
     "How many sandboxes an organization may have, in any state", 1, INT32_MAX},
    {0},
};

bool create_check_quota(const char *organization_id, int64_t count, GError **error)
{
    auto_json json_t *live =
        store_row(SQL("SELECT sandbox_count, coalesce(max_sandboxes, $2) AS quota"
                      " FROM organizations WHERE id = $1",
                      SQL_TEXT(organization_id), SQL_INT(max_sandboxes)),
                  error);
    int64_t quota = json_get_int(live, "quota");
    return live &&
           (json_get_int(live, "sandbox_count") + count <= quota ||
            fail(error, ERROR_QUOTA, "the organization may have %" PRId64 " sandboxes", quota));
}

/* *ret_sealed stays NULL if there are no variables. */
static bool seal_env(const NewSandbox *sandbox, char **ret_sealed, GError **error)
{
    auto_json json_t *env = json_object();
    json_object_update(env, sandbox->spec->release->env);
    json_object_update(env, sandbox->spec->env);
    return json_object_size(env) == 0 || (*ret_sealed = seal_json(env, sandbox->id, error));
}

static json_t *idle_policy_of(const NewSandbox *sandbox)
{
    if (sandbox->spec->idle_policy)
        return idle_policy_to_json(sandbox->spec->idle_policy);
    if (sandbox->spec->release->auto_lifecycle)
        return json_incref(sandbox->spec->release->auto_lifecycle);
    IdlePolicy policy = idle_policy_default();
    return idle_policy_to_json(&policy);
}

static json_t *network_policy_for(const SandboxSpec *spec)
{
    return spec->network_policy ? spec->network_policy : spec->release->network_policy;
}

static bool insert_row(const NewSandbox *sandbox, GError **error)
{
    const SandboxSpec *spec = sandbox->spec;
    const Release *release = sandbox->spec->release;
    g_autofree char *node_id = moves_place(release, spec->resources, spec->runtime, error);
    g_autofree char *env = NULL;
    if (!node_id || !seal_env(sandbox, &env, error))
        return false;
    auto_json json_t *resources = shape_to_json(spec->resources);
    auto_json json_t *metadata = spec->metadata ? json_incref(spec->metadata) : json_object();
    auto_json json_t *idle_policy = idle_policy_of(sandbox);
    bool is_from_checkpoint = json_object_get(release->row, "parent_id") != NULL;
    return store_run(
               SQL("INSERT INTO sandboxes (id, organization_id, user_id, node_id, name, parent_id, "
                   "state,"
                   " template, template_digest, default_user, workdir, resources_json, "
                   "metadata_json,"
                   " env_sealed, auto_lifecycle_json, template_auto_lifecycle_json, created_at, "
                   "updated_at, network_policy_json, template_network_policy_json, "
                   "source_snapshot_id)"
                   " VALUES ($1, $2, $3, $4, $5, $6, 'creating', $7, $8, $9, $10, $11, $12, $13, "
                   "$14, $15,"
                   " $16, $16, $17, $18, $19)",
                   SQL_TEXT(sandbox->id), SQL_TEXT(sandbox->organization_id),
                   SQL_TEXT(sandbox->user_id), SQL_TEXT(node_id), SQL_TEXT(spec->name),
                   SQL_TEXT(release->parent_id), SQL_TEXT(release->template),
                   SQL_TEXT(release->digest), SQL_TEXT(release->default_user),
                   SQL_TEXT(release->workdir), SQL_JSON(resources), SQL_JSON(metadata),
                   SQL_TEXT(env), SQL_JSON(idle_policy), SQL_JSON(release->auto_lifecycle),
                   SQL_INT(clock_now()), SQL_JSON(network_policy_for(spec)),
                   SQL_JSON(release->network_policy),
                   SQL_TEXT(is_from_checkpoint ? release->snapshot_id : NULL)),
               error) &&
           organization_count_sandbox(sandbox->id, 1, error);
}

/* The operation's parameters are those of the worker's sandbox.create. */
Operation *create_enqueue(const NewSandbox *sandbox, GError **error)
{
    const Release *release = sandbox->spec->release;
    if (!insert_row(sandbox, error) || !expiry_insert(sandbox->id, sandbox->spec->expiry, error) ||
        !hook_run(sandbox->spec->hook, sandbox->id, error))
        return NULL;
    json_t *params =
        release->snapshot_id
            ? json_pack("{s:s, s:b}", "snapshot_id", release->snapshot_id, "pooled",
                        json_object_get(release->row, "template_id") != NULL)
            : json_pack("{s:s, s:b, s:o}", "image", release->image, "cold", release->is_cold,
                        "shape",
                        shape_to_json(shape_fill(sandbox->spec->resources, release->shape)));
    if (sandbox->spec->runtime)
        json_object_set_new(params, "runtime", json_string(sandbox->spec->runtime));
    json_t *policy = network_policy_for(sandbox->spec);
    if (policy)
        json_object_set_new(params, "network",
                            json_pack("{s:O, s:i}", "policy", policy, "revision", 1));
    return operation_enqueue(sandbox->id, VERB_CREATE, params, release->snapshot_id, error);
}

/* The contract has a template that is not there fail the operation, not the request. */
static Operation *enqueue_doomed(const NewSandbox *sandbox, const GError *miss, GError **error)
{
    return insert_row(sandbox, error)
               ? operation_enqueue(sandbox->id, VERB_CREATE,
                                   json_pack("{s:o}", "error", error_to_json(miss)), NULL, error)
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
    return id_is_valid(template, "snap_")
               ? snapshot_resolve(caller->organization_id, template, error)
               : template_resolve(caller->organization_id, template, error);
}

static Operation *resolve_and_enqueue(const Caller *caller, SandboxSpec spec, GError **error)
{
    g_autoptr(GError) miss = NULL;
    g_autoptr(Release) found = spec.release ? NULL : resolve(caller, spec.template, &miss);
    if (!spec.release)
        spec.release = found;
    g_autofree char *id = id_new("sbx_");
    NewSandbox sandbox = {id, caller->organization_id, caller->user_id, &spec};
    if (spec.release && check_fits(spec.release, spec.resources, &miss))
        return create_enqueue(&sandbox, error);
    if (!error_is(miss, ERROR_NOT_FOUND) && !error_is(miss, ERROR_PRECONDITION)) {
        g_propagate_error(error, g_steal_pointer(&miss));
        return NULL;
    }
    Release none = {0};
    spec.release = &none;
    return enqueue_doomed(&sandbox, miss, error);
}

Operation *lifecycle_create(const Caller *caller, const SandboxSpec *spec, GError **error)
{
    if (!fields_check_name(spec->name, error) || !fields_check_env(spec->env, error) ||
        !fields_check_metadata(spec->metadata, error) ||
        !fields_check_shape(spec->resources, error))
        return NULL;
    auto_json json_t *policy = NULL;
    if (spec->network_policy && !(policy = network_admit(spec->network_policy, error)))
        return NULL;
    SandboxSpec admitted = *spec;
    admitted.network_policy = policy;
    g_autoptr(Transaction) transaction = store_begin(STORE_DURABLE, error);
    if (!transaction || !create_check_quota(caller->organization_id, 1, error))
        return NULL;
    g_autoptr(Operation) operation = resolve_and_enqueue(caller, admitted, error);
    return operation && own_rules_note_create(operation->sandbox_id, policy, error) &&
                   store_commit(transaction, error)
               ? g_steal_pointer(&operation)
               : NULL;
}

static bool perform_create(Job *job, GError **error)
{
    json_t *miss = json_object_get(job->operation->params, "error");
    if (miss)
        error_set_from_json(error, miss);
    return !miss && job_call(job, WORKER_SANDBOX_CREATE, json_copy(job->operation->params), error);
}

static bool record_create(Job *job, bool has_succeeded, GError **error)
{
    return has_succeeded || sandbox_settle(job->sandbox, STATE_DELETED, NULL, NULL, error);
}

const JobKind create_job = {perform_create, record_create};
