/* Changing a sandbox's metadata, CPU quota and policies. */
#include "control/egress/network.h"
#include "control/node/node.h"
#include "control/operation/job.h"
#include "control/operation/lifecycle.h"
#include "store/store.h"

IdlePolicy lifecycle_inherited_idle_policy(const Sandbox *sandbox)
{
    IdlePolicy policy = idle_policy_default();
    json_t *inherited = json_object_get(sandbox->row, "template_auto_lifecycle_json");
    if (inherited)
        idle_policy_parse(inherited, &policy, NULL);
    return policy;
}

static bool check_resources(const Sandbox *sandbox, Shape resources, GError **error)
{
    if (resources.disk_mib)
        return fail_field(error, "resources.disk_mib", "a sandbox's disk cannot be resized");
    if (resources.memory_mib && resources.memory_mib != sandbox->shape.memory_mib)
        return fail_field(error, "resources.memory_mib", "a sandbox's memory cannot be resized");
    return fields_check_shape(resources, error);
}

Operation *lifecycle_update(const Sandbox *sandbox, const SandboxChange *change, GError **error)
{
    if (!fields_check_metadata(change->metadata, error) ||
        !check_resources(sandbox, change->resources, error))
        return NULL;
    json_t *params = json_pack(
        "{s:O*, s:O*, s:I, s:o*, s:o*, s:s*}", "network_policy", change->network_policy, "metadata",
        change->metadata, "vcpu", (json_int_t)change->resources.vcpu, "auto_lifecycle",
        change->idle_policy ? idle_policy_to_json(change->idle_policy) : NULL, "hook",
        hook_to_json(change->hook), "user_id", change->user_id);
    return operation_enqueue(sandbox->id, VERB_UPDATE, params, NULL, error);
}

static bool set_cpu(Job *job, GError **error)
{
    json_int_t vcpu = json_get_int(job->operation->params, "vcpu");
    if (!vcpu)
        return true;
    auto_json json_t *status =
        node_call(job->sandbox->node_id, WORKER_SANDBOX_SET_CPU,
                  json_pack("{s:s, s:I}", "sandbox_id", job->sandbox->id, "vcpu", vcpu), error);
    return status != NULL;
}

/* The network last: once the worker has a policy, the store must get it too. */
static bool perform_update(Job *job, GError **error)
{
    return set_cpu(job, error) && network_perform_update(job, error);
}

static bool record_update(Job *job, bool has_succeeded, GError **error)
{
    const json_t *params = job->operation->params;
    auto_json json_t *resources = shape_to_json(
        shape_fill((Shape){.vcpu = json_get_int(params, "vcpu")}, job->sandbox->resources));
    if (!has_succeeded)
        return true;
    return network_record_update(job, error) &&
           hook_run(hook_from_json(json_object_get(params, "hook")), job->sandbox->id, error) &&
           store_run(SQL("UPDATE sandboxes SET metadata_json = coalesce($2, metadata_json),"
                         " auto_lifecycle_json = coalesce($3, auto_lifecycle_json),"
                         " resources_json = $4, idle_check_at = $5, updated_at = $5 WHERE id = $1",
                         SQL_TEXT(job->sandbox->id), SQL_JSON(json_object_get(params, "metadata")),
                         SQL_JSON(json_object_get(params, "auto_lifecycle")), SQL_JSON(resources),
                         SQL_INT(clock_now())),
                     error);
}

const JobKind update_job = {perform_update, record_update};
