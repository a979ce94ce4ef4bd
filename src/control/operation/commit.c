/* A commit is a snapshot that nobody sees, and a release that keeps it. The release's digest
 * follows from the snapshot's id, so a second run finds the first one's. */
#include "base/id.h"
#include "control/node/archives.h"
#include "control/node/node.h"
#include "control/operation/checkpoint.h"
#include "control/operation/lifecycle.h"
#include "control/sandbox/snapshot.h"
#include "control/service/service.h"
#include "control/template/catalog.h"
#include "control/template/template.h"
#include "control/tenancy/quota.h"
#include "model/template_reference.h"
#include "store/store.h"

static Caller owner_of(const Sandbox *sandbox)
{
    Caller caller = {.role = ROLE_MEMBER};
    g_strlcpy(caller.organization_id, sandbox->organization_id, ID_SIZE);
    return caller;
}

static bool check_target(const Sandbox *sandbox, const char *text, GError **error)
{
    TemplateReference reference;
    if (!template_reference_parse(text, &reference, error))
        return false;
    if (reference.digest[0])
        return fail_field(error, "template", "`template` must be a name or name:tag");
    Caller owner = owner_of(sandbox);
    g_autoptr(GError) cause = NULL;
    json_decref(catalog_lock(&owner, reference.name, &cause));
    if (!cause || error_is(cause, ERROR_NOT_FOUND))
        return true;
    g_propagate_error(error, g_steal_pointer(&cause));
    return false;
}

/* The release that the sandbox was made from; NULL if that is gone. */
static bool find_origin(const Sandbox *sandbox, Release **ret, GError **error)
{
    g_autoptr(GError) miss = NULL;
    *ret = template_find_release(sandbox->organization_id, sandbox->template_digest, &miss);
    if (*ret || error_is(miss, ERROR_NOT_FOUND))
        return true;
    g_propagate_error(error, g_steal_pointer(&miss));
    return false;
}

/* The variables of the release. Those that the create added may be secrets, so they stay behind
 * unless they are asked for. */
static json_t *choose_variables(const Sandbox *sandbox, const CommitSpec *spec, GError **error)
{
    auto_json json_t *all = sandbox_env(sandbox, error);
    if (!all || spec->keeps_env || json_object_size(all) == 0)
        return g_steal_pointer(&all);
    g_autoptr(Release) origin = NULL;
    if (!find_origin(sandbox, &origin, error))
        return NULL;
    if (!origin) {
        error_set(error, ERROR_PRECONDITION,
                  "the sandbox's template is gone, so its variables cannot be told from the "
                  "sandbox's own; give `keep_env` (--keep-env) to keep them all");
        return NULL;
    }
    auto_json json_t *inherited = origin->env ? json_incref(origin->env) : json_object();
    if (spec->has_memory && !json_equal(all, inherited)) {
        error_set(error, ERROR_PRECONDITION,
                  "the sandbox's memory holds the variables that it was created with; give "
                  "`keep_env` (--keep-env) to publish them, or commit without memory");
        return NULL;
    }
    return g_steal_pointer(&inherited);
}

/* Those of the release: all that run in its memory, or else those that its origin declared. */
static json_t *choose_services(const Sandbox *sandbox, const CommitSpec *spec, GError **error)
{
    if (!spec->has_memory) {
        g_autoptr(Release) origin =
            template_find_release(sandbox->organization_id, sandbox->template_digest, NULL);
        return origin && origin->services ? json_incref(origin->services) : json_array();
    }
    auto_json json_t *services = services_of(sandbox, error);
    for (size_t i = 0; !spec->keeps_env && i < json_array_size(services); i++) {
        ServiceSpec service = service_spec_at(services, i);
        if (json_object_size(service.env) == 0)
            continue;
        error_set(error, ERROR_PRECONDITION,
                  "the sandbox's memory holds the variables of the service %s; give `keep_env` "
                  "(--keep-env) to publish them, or commit without memory",
                  service.name);
        return NULL;
    }
    return g_steal_pointer(&services);
}

Operation *lifecycle_commit(const Sandbox *sandbox, const CommitSpec *spec, GError **error)
{
    g_autofree char *id = id_new(SNAPSHOT_PREFIX);
    g_autoptr(Transaction) transaction = store_begin(STORE_DURABLE, error);
    auto_json json_t *env = transaction && check_target(sandbox, spec->template, error)
                                ? choose_variables(sandbox, spec, error)
                                : NULL;
    auto_json json_t *services = env ? choose_services(sandbox, spec, error) : NULL;
    if (!services || !quota_check_copy(sandbox, error) ||
        !snapshot_insert(sandbox, &(SnapshotSpec){id, .is_passing = true}, error))
        return NULL;
    OperationParams params = {.target_template = spec->template,
                              .is_disk_only = !spec->has_memory,
                              .keeps_env = spec->keeps_env};
    g_autoptr(Operation) operation =
        operation_enqueue(sandbox->id, VERB_COMMIT, &params, id, error);
    return operation && store_commit(transaction, error) ? g_steal_pointer(&operation) : NULL;
}

static bool publish(Job *job, const json_t *env, json_t *services, GError **error)
{
    const Sandbox *sandbox = job->sandbox;
    const char *snapshot_id = job->operation->snapshot_id;
    Caller owner = owner_of(sandbox);
    TemplateReference target;
    if (!template_reference_parse(job->operation->params.target_template, &target, error))
        return false;
    g_autofree char *hash = g_compute_checksum_for_string(G_CHECKSUM_SHA256, snapshot_id, -1);
    g_autofree char *digest = g_strconcat("sha256:", hash, NULL);
    g_autoptr(Release) origin = NULL;
    if (!find_origin(sandbox, &origin, error))
        return false;
    auto_json json_t *settings =
        json_pack("{s:O, s:s*, s:s*, s:o*}", "env", env, "user", sandbox->default_user, "workdir",
                  sandbox->workdir, "config",
                  origin ? codec_encode(&image_config_codec, &origin->config) : NULL);
    if (json_array_size(services) > 0)
        json_object_set(settings, "services", services);
    g_autoptr(Transaction) transaction = store_begin(STORE_DURABLE, error);
    g_autofree char *template_id =
        transaction ? catalog_lock_or_create(&owner, target.name, error) : NULL;
    NewRelease draft = {template_id,
                        digest,
                        .snapshot_id = snapshot_id,
                        .node_id = sandbox->node_id,
                        .settings = settings,
                        .shape = job->snapshot->shape,
                        .size_bytes = job->snapshot->size_bytes};
    auto_json json_t *release = template_id ? catalog_add_release(&draft, error) : NULL;
    json_object_set_new(job->result, "template", json_sprintf("%s@%s", target.name, digest));
    return release && catalog_tag(&owner, json_get_string(release, "id"), target.tag, error) &&
           store_commit(transaction, error);
}

/* In a cluster, a release outlives the worker that made it. */
static bool store_snapshot(const Job *job, GError **error)
{
    if (!nodes_are_remote())
        return true;
    g_autofree char *name = archives_name(job->operation->snapshot_id, NULL);
    g_autofree char *id = archives_store(job->sandbox->node_id, name, job->sandbox->id, error);
    return id != NULL;
}

/* The list must be what runs in the memory, or the template would run a service that nobody has
 * chosen, with its variables. A sleeping guest has not heard of changes to the list. */
static bool check_services_are_known(const Sandbox *before, GError **error)
{
    if (before->services_sealed && before->settled != STATE_RUNNING)
        return fail(error, ERROR_PRECONDITION,
                    "a sandbox that has had services must be running to commit its memory");
    g_autoptr(Sandbox) after = sandbox_load(before->id, error);
    return after && (g_strcmp0(before->services_sealed, after->services_sealed) == 0 ||
                     fail(error, ERROR_CONFLICT, "the sandbox's services changed in the commit"));
}

static bool perform_commit(Job *job, GError **error)
{
    const OperationParams *params = &job->operation->params;
    CommitSpec spec = {params->target_template, !params->is_disk_only, params->keeps_env};
    auto_json json_t *env = choose_variables(job->sandbox, &spec, error);
    auto_json json_t *services = env ? choose_services(job->sandbox, &spec, error) : NULL;
    if (!services || !checkpoint_take(job, error))
        return false;
    if (spec.has_memory && !job->snapshot->has_memory)
        return fail(error, ERROR_CONFLICT, "the sandbox is stopped, so it has no memory to commit");
    return (!spec.has_memory || check_services_are_known(job->sandbox, error)) &&
           store_snapshot(job, error) && publish(job, env, services, error);
}

const JobKind commit_job = {perform_commit};
