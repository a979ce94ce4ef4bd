/* A fork is a snapshot that nobody sees, and a create from it for each child. The children's ids
 * are chosen with the request, so a second run finds the first one's. */
#include "base/crash_point.h"
#include "base/id.h"
#include "control/egress/credential.h"
#include "control/egress/own_rules.h"
#include "control/operation/checkpoint.h"
#include "control/operation/create.h"
#include "control/sandbox/snapshot.h"
#include "control/tenancy/quota.h"
#include "store/store.h"

static bool check_names(const ForkSpec *spec, GError **error)
{
    if (spec->names && (int64_t)json_array_size(spec->names) != spec->count)
        return fail_field(error, "names",
                          "`names` must have one name for each of the %" PRId64 " copies",
                          spec->count);
    for (size_t i = 0; i < json_array_size(spec->names); i++) {
        const char *name = json_string_value(json_array_get(spec->names, i));
        if (!name)
            return fail(error, ERROR_SHAPE, "`names` must hold strings");
        if (!fields_check_name(name, error))
            return fail_prefix(error, "`names`");
    }
    return true;
}

Operation *lifecycle_fork(const Sandbox *sandbox, const ForkSpec *spec, GError **error)
{
    int64_t count = spec->count;
    if (count < 1 || count > FORK_COUNT_MAX) {
        (void)fail_field(error, "count", "`count` must be from 1 to %d", FORK_COUNT_MAX);
        return NULL;
    }
    g_autoptr(Transaction) transaction =
        check_names(spec, error) ? store_begin(STORE_DURABLE, error) : NULL;
    Quotas quotas;
    if (!transaction || !create_check_quota(sandbox->organization_id, count, &quotas, error) ||
        !quota_check_under(&quotas, sandbox->organization_id, quota_use_of(sandbox->shape, count),
                           error))
        return NULL;
    g_autofree char *snapshot_id = id_new(SNAPSHOT_PREFIX);
    if (!snapshot_insert(sandbox, &(SnapshotSpec){snapshot_id, .is_passing = true}, error))
        return NULL;
    auto_json json_t *children = json_array();
    for (int64_t i = 0; i < count; i++) {
        g_autofree char *id = id_new(SANDBOX_PREFIX);
        json_array_append_new(children, json_string(id));
    }
    auto_json json_t *lifetime = spec->lifetime ? json_integer(*spec->lifetime) : NULL;
    OperationParams params = {.children = children,
                              .names = spec->names,
                              .lifetime = lifetime,
                              .user_id = spec->user_id,
                              .hook = spec->hook};
    g_autoptr(Operation) operation =
        operation_enqueue(sandbox->id, VERB_FORK, &params, snapshot_id, error);
    return operation && store_commit(transaction, error) ? g_steal_pointer(&operation) : NULL;
}

static bool enqueue_child(const Job *job, const char *id, const char *name, json_t *env,
                          const Quotas *quotas, GError **error)
{
    const Sandbox *parent = job->sandbox;
    Release release = {
        .template = parent->spec.template,
        .digest = parent->template_digest,
        .snapshot_id = job->operation->snapshot_id,
        .shape = job->snapshot->shape,
        .env = env,
        .auto_lifecycle = parent->template_idle_policy,
        .network_policy = parent->template_network_policy,
        .default_user = parent->default_user,
        .workdir = parent->workdir,
        .parent_id = parent->id,
        .node_id = parent->node_id,
    };
    Sandbox child = {NULL, id, parent->organization_id, parent->user_id, parent->spec};
    child.spec.name = name;
    child.spec.runtime = NULL;
    /* Enough for the first child to outlast the making of the last. */
    child.spec.expiry.lifetime = MAX(child.spec.expiry.lifetime, EXPIRY_RENEWAL_MIN);
    g_autoptr(Operation) create = create_enqueue(
        child, &(CreateOptions){&release, job->operation->params.hook}, quotas, error);
    const char *user_id = job->operation->params.user_id;
    return create && credential_note_fork(parent, id, user_id, error) &&
           (g_strcmp0(user_id, parent->user_id) != 0 || own_rules_note_fork(parent->id, id, error));
}

static bool enqueue_children(const Job *job, const json_t *children, GError **error)
{
    auto_json json_t *env = sandbox_env(job->sandbox, error);
    g_autoptr(Transaction) transaction = env ? store_begin(STORE_DURABLE, error) : NULL;
    Quotas quotas;
    if (!transaction || !create_check_quota(job->sandbox->organization_id,
                                            (int64_t)json_array_size(children), &quotas, error))
        return false;
    for (size_t i = 0; i < json_array_size(children); i++)
        if (!enqueue_child(job, json_string_value(json_array_get(children, i)),
                           json_string_value(json_array_get(job->operation->params.names, i)), env,
                           &quotas, error))
            return false;
    return store_commit(transaction, error);
}

/* An empty object if the child has none. */
static json_t *find_create(const json_t *child_id, GError **error)
{
    return store_row(SQL("SELECT id FROM operations WHERE sandbox_id = $1 AND position = 1",
                         SQL_TEXT(json_string_value(child_id))),
                     error);
}

static json_t *await_child(json_t *child_id)
{
    g_autoptr(GError) error = NULL;
    auto_json json_t *create = find_create(child_id, &error);
    return create && operation_wait_success(json_get_string(create, "id"), DEADLINE_NEVER, &error)
               ? json_pack("{s:O}", "sandbox_id", child_id)
               : json_pack("{s:o}", "error", error_to_json(error));
}

static bool perform_fork(Job *job, GError **error)
{
    const json_t *children = job->operation->params.children;
    auto_json json_t *earlier = find_create(json_array_get(children, 0), error);
    if (!earlier)
        return false;
    if (json_object_size(earlier) == 0) {
        if (!checkpoint_take(job, error))
            return false;
        crash_point("fork-saved");
        if (!enqueue_children(job, children, error))
            return false;
        crash_point("fork-children-queued");
    }

    json_t *results = json_array();
    json_decref(job->result);
    job->result = json_pack("{s:s, s:o}", "type", "fork", "results", results);
    bool has_child = false;
    for (size_t i = 0; i < json_array_size(children); i++) {
        json_t *result = await_child(json_array_get(children, i));
        has_child = has_child || !json_object_get(result, "error");
        json_array_append_new(results, result);
    }
    if (!has_child)
        error_set_from_json(error, json_object_get(json_array_get(results, 0), "error"));
    return has_child;
}

static bool record_fork(Job *job, G_GNUC_UNUSED bool has_succeeded, GError **error)
{
    const json_t *lifetime = job->operation->params.lifetime;
    const json_t *children = job->operation->params.children;
    for (size_t i = 0; lifetime && i < json_array_size(children); i++)
        if (!expiry_set(json_string_value(json_array_get(children, i)),
                        json_integer_value(lifetime), error))
            return false;
    json_object_del(job->result, "state"); /* it is no one sandbox's result */
    return true;
}

const JobKind fork_job = {perform_fork, record_fork};
