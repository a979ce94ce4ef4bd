#include "control/sandbox/sandbox.h"

#include "base/clock.h"
#include "base/id.h"
#include "control/sandbox/annotations.h"
#include "control/seal/seal.h"
#include "control/tenancy/organization.h"
#include "model/selector.h"
#include "store/store.h"

/* The state that clients see follows from the first operation that is not complete. */
#define SELECT_SANDBOXES                                                                           \
    "SELECT s.*, (SELECT verb FROM operations WHERE sandbox_id = s.id AND completed_at IS NULL"    \
    " ORDER BY position LIMIT 1) AS pending_verb FROM sandboxes s"

/* The columns after spec_json also serve rows that are older than it. */
static const Codec row_codec =
    CODEC(Sandbox, FIELD(Sandbox, id), FIELD(Sandbox, organization_id), FIELD(Sandbox, user_id),
          FIELD_NESTED(Sandbox, spec, "spec_json", &sandbox_spec_codec),
          FIELD_AS(Sandbox, spec.template, "template"), FIELD_AS(Sandbox, spec.name, "name"),
          FIELD_AS(Sandbox, spec.metadata, "metadata_json"),
          FIELD_NESTED(Sandbox, spec.resources, "resources_json", &shape_codec),
          FIELD_AS(Sandbox, spec.network_policy, "network_policy_json"),
          FIELD_AS(Sandbox, spec.expiry.lifetime, "lifetime"),
          FIELD_OF(Sandbox, spec.expiry.target, "expiry_target", &field_state),
          FIELD_AS(Sandbox, spec.expiry.retention, "retention"), FIELD(Sandbox, discard_at),
          FIELD(Sandbox, env_sealed), FIELD(Sandbox, services_sealed), FIELD(Sandbox, parent_id),
          FIELD(Sandbox, source_snapshot_id), FIELD(Sandbox, template_digest),
          FIELD(Sandbox, default_user), FIELD(Sandbox, workdir),
          FIELD_AS(Sandbox, template_idle_policy, "template_auto_lifecycle_json"),
          FIELD_AS(Sandbox, template_network_policy, "template_network_policy_json"),
          FIELD_OF(Sandbox, settled, "state", &field_state),
          FIELD_OF(Sandbox, pending_verb, "pending_verb", &field_verb), FIELD(Sandbox, reason),
          FIELD(Sandbox, operation_count), FIELD(Sandbox, network_revision),
          FIELD(Sandbox, trusting_epoch), FIELD_AS(Sandbox, activity.access_at, "access_at"),
          FIELD_AS(Sandbox, activity.command_started_at, "command_started_at"),
          FIELD_AS(Sandbox, activity.command_at, "command_at"), FIELD(Sandbox, cpu_at),
          FIELD(Sandbox, expires_at), FIELD(Sandbox, created_at), FIELD(Sandbox, updated_at),
          FIELD(Sandbox, node_id), FIELD_AS(Sandbox, placement.generation, "generation"),
          FIELD_AS(Sandbox, placement.archive_id, "archive_id"),
          FIELD_AS(Sandbox, placement.is_archived, "is_archived"),
          FIELD_AS(Sandbox, placement.arriving_from, "arriving_from"),
          FIELD_AS(Sandbox, placement.left_node_id, "left_node_id"), FIELD(Sandbox, runtime),
          FIELD(Sandbox, accelerator), FIELD_NESTED(Sandbox, shape, "shape_json", &shape_codec));

/* Only what never changes, since the worker's copy is never brought up to date. */
const Codec sandbox_provenance_codec =
    CODEC(Sandbox, FIELD(Sandbox, id), FIELD(Sandbox, organization_id), FIELD(Sandbox, user_id),
          FIELD_NESTED(Sandbox, spec, "spec", &sandbox_spec_codec), FIELD(Sandbox, env_sealed),
          FIELD(Sandbox, parent_id), FIELD(Sandbox, template_digest), FIELD(Sandbox, default_user),
          FIELD(Sandbox, workdir));

json_t *sandbox_provenance(const Sandbox *sandbox)
{
    return codec_encode(&sandbox_provenance_codec, sandbox);
}

/* Takes `row`; NULL gives NULL. */
static Sandbox *sandbox_from_row(json_t *row)
{
    Sandbox *sandbox = codec_new(&row_codec, row);
    if (!sandbox)
        return NULL;
    sandbox->state = state_during(sandbox->pending_verb, sandbox->settled);
    idle_policy_parse(json_object_get(row, "auto_lifecycle_json"), &sandbox->idle_policy, NULL);
    sandbox->spec.idle_policy = &sandbox->idle_policy;
    return sandbox;
}

void sandbox_free(Sandbox *sandbox)
{
    codec_free(sandbox);
}

Sandbox *sandbox_get(const Caller *caller, const char *id, GError **error)
{
    if (!id_is_valid(id, SANDBOX_PREFIX)) {
        error_set(error, ERROR_INVALID, "a sandbox's id is `sbx_` and a UUID");
        return NULL;
    }
    return sandbox_from_row(
        store_find("sandbox",
                   SQL(SELECT_SANDBOXES
                       " WHERE id = $1 AND organization_id IN ($2, $3) AND deleted_at IS NULL",
                       SQL_TEXT(id), SQL_TEXT(caller->organization_id),
                       SQL_TEXT(organization_also_seen(caller))),
                   error));
}

Sandbox *sandbox_load(const char *id, GError **error)
{
    return sandbox_from_row(
        store_find("sandbox", SQL(SELECT_SANDBOXES " WHERE id = $1", SQL_TEXT(id)), error));
}

Sandbox *sandbox_lock(const char *id, GError **error)
{
    g_assert(store_is_in_transaction()); /* and those take turns */
    return sandbox_load(id, error);
}

static GPtrArray *list(Sql sql, GError **error)
{
    auto_json json_t *rows = store_rows(sql, error);
    if (!rows)
        return NULL;
    GPtrArray *sandboxes = g_ptr_array_new_with_free_func((GDestroyNotify)sandbox_free);
    for (size_t i = 0; i < json_array_size(rows); i++)
        g_ptr_array_add(sandboxes, sandbox_from_row(json_incref(json_array_get(rows, i))));
    return sandboxes;
}

/* Two texts, since an index serves only a plain comparison. */
#define SELECT_PAGE(name_test)                                                                     \
    SQL(SELECT_SANDBOXES                                                                           \
        " WHERE organization_id = $1 AND deleted_at IS NULL AND id < $2 AND " name_test            \
        " AND ($5 = '' OR replace(metadata_json, $5, '') <> metadata_json) ORDER BY id DESC "      \
        "LIMIT $3",                                                                                \
        SQL_TEXT(organization_id), SQL_TEXT(before_id ? before_id : ID_AFTER_ALL), SQL_INT(limit), \
        SQL_TEXT(search.name ? search.name : ""), SQL_TEXT(word))

static GPtrArray *list_of(const char *organization_id, SandboxSearch search, const char *before_id,
                          int64_t limit, GError **error)
{
    const char *word = search.selector ? selector_plain_word(search.selector) : "";
    return list(search.name ? SELECT_PAGE("name = $4") : SELECT_PAGE("$4 = ''"), error);
}

static int newest_first(const void *one, const void *other)
{
    return g_strcmp0((*(Sandbox *const *)other)->id, (*(Sandbox *const *)one)->id);
}

GPtrArray *sandbox_list(const Caller *caller, const char *before_id, int64_t limit, GError **error)
{
    return sandbox_search(caller, (SandboxSearch){0}, before_id, limit, error);
}

/* Two queries, since one for both organizations could not stop at the limit. */
GPtrArray *sandbox_search(const Caller *caller, SandboxSearch search, const char *before_id,
                          int64_t limit, GError **error)
{
    g_autoptr(GPtrArray) own = list_of(caller->organization_id, search, before_id, limit, error);
    const char *also = organization_also_seen(caller);
    if (!own || !also)
        return g_steal_pointer(&own);
    GPtrArray *others = list_of(also, search, before_id, limit, error);
    if (!others)
        return NULL;
    g_ptr_array_extend_and_steal(own, others);
    g_ptr_array_sort(own, newest_first);
    g_ptr_array_set_size(own, (int)MIN(own->len, limit));
    return g_steal_pointer(&own);
}

GPtrArray *sandbox_list_oldest_first(const Caller *caller, const char *after_id, int64_t limit,
                                     GError **error)
{
    return list(SQL(SELECT_SANDBOXES " WHERE organization_id = $1 AND deleted_at IS NULL"
                                     " AND id > $2 ORDER BY id LIMIT $3",
                    SQL_TEXT(caller->organization_id), SQL_TEXT(after_id ? after_id : ""),
                    SQL_INT(limit)),
                error);
}

json_t *sandbox_env(const Sandbox *sandbox, GError **error)
{
    return sandbox->env_sealed ? unseal_json(sandbox->env_sealed, sandbox->id, error)
                               : json_object();
}

bool sandbox_is_set_aside(const Sandbox *sandbox)
{
    return g_strcmp0(sandbox->reason, REASON_MEMORY_PRESSURE) == 0 ||
           g_strcmp0(sandbox->reason, REASON_DISK_PRESSURE) == 0 ||
           g_strcmp0(sandbox->reason, REASON_HOST_SHUTDOWN) == 0;
}

bool sandbox_insert(const Sandbox *sandbox, GError **error)
{
    const SandboxSpec *spec = &sandbox->spec;
    auto_json json_t *fixed = codec_encode(&sandbox_spec_codec, spec);
    auto_json json_t *resources = shape_to_json(spec->resources);
    auto_json json_t *idle_policy = idle_policy_to_json(spec->idle_policy);
    return store_run(
               SQL("INSERT INTO sandboxes (id, organization_id, user_id, node_id, state, spec_json,"
                   " name, template, resources_json, metadata_json, env_sealed, "
                   "auto_lifecycle_json,"
                   " network_policy_json, lifetime, expiry_target, parent_id, source_snapshot_id,"
                   " template_digest, default_user, workdir, template_auto_lifecycle_json,"
                   " template_network_policy_json, created_at, updated_at, retention,"
                   " services_sealed, operation_count)"
                   " VALUES ($1, $2, $3, $4, 'creating', $5, $6, $7, $8, coalesce($9, '{}'), $10, "
                   "$11,"
                   " $12, $13, $14, $15, $16, $17, $18, $19, $20, $21, $22, $22, nullif($23, 0),"
                   " $24, $25)",
                   SQL_TEXT(sandbox->id), SQL_TEXT(sandbox->organization_id),
                   SQL_TEXT(sandbox->user_id), SQL_TEXT(sandbox->node_id), SQL_JSON(fixed),
                   SQL_TEXT(spec->name), SQL_TEXT(spec->template), SQL_JSON(resources),
                   SQL_JSON(spec->metadata), SQL_TEXT(sandbox->env_sealed), SQL_JSON(idle_policy),
                   SQL_JSON(spec->network_policy), SQL_INT(spec->expiry.lifetime),
                   SQL_TEXT(state_name(spec->expiry.target)), SQL_TEXT(sandbox->parent_id),
                   SQL_TEXT(sandbox->source_snapshot_id), SQL_TEXT(sandbox->template_digest),
                   SQL_TEXT(sandbox->default_user), SQL_TEXT(sandbox->workdir),
                   SQL_JSON(sandbox->template_idle_policy),
                   SQL_JSON(sandbox->template_network_policy), SQL_INT(clock_now()),
                   SQL_INT(spec->expiry.retention), SQL_TEXT(sandbox->services_sealed),
                   SQL_INT(sandbox->operation_count)),
               error) &&
           organization_count_sandbox(sandbox->id, 1, error);
}

/* The row stays for a while, so that an orphan on a worker is known to be one. */
static bool bury(const Sandbox *sandbox, GError **error)
{
    return (sandbox->settled == STATE_DELETED ||
            organization_count_sandbox(sandbox->id, -1, error)) &&
           annotations_forget(sandbox->id, error) &&
           store_run(SQL("UPDATE sandboxes SET state = 'deleted', env_sealed = NULL,"
                         " services_sealed = NULL,"
                         " idle_check_at = NULL, updated_at = $2, deleted_at = $2 WHERE id = $1",
                         SQL_TEXT(sandbox->id), SQL_INT(clock_now())),
                     error);
}

/* clocks.h says when an expiry's clock runs. Returns its end, or 0, and may lengthen *lifetime. */
static int64_t expiry_after(const Sandbox *before, const SandboxStatus *status, int64_t *lifetime)
{
    if (status->state != STATE_RUNNING)
        return status->reason && !g_str_equal(status->reason, REASON_IDLE) ? before->expires_at : 0;
    if (before->expires_at || !before->spec.expiry.target)
        return before->expires_at;
    if (before->settled != STATE_CREATING)
        *lifetime = MAX(*lifetime, EXPIRY_RENEWAL_MIN);
    return clock_now() + *lifetime;
}

/* Nothing can fall due for a new sandbox before this, so the idle policy need not look sooner. */
static int64_t first_check_at(const Sandbox *sandbox, int64_t now, int64_t expires_at)
{
    int64_t time = sandbox->spec.ttl ? sandbox->created_at + sandbox->spec.ttl : now + HOURS(24);
    for (size_t i = 0; i < sandbox->idle_policy.stage_count; i++)
        time = MIN(time, now + sandbox->idle_policy.stages[i].after);
    return expires_at ? MIN(time, expires_at) : time;
}

bool sandbox_settle(const Sandbox *sandbox, const SandboxStatus *status, GError **error)
{
    store_notify(TOPIC_SANDBOX, sandbox->id);
    store_notify(TOPIC_SANDBOXES, sandbox->organization_id);
    if (status->state == STATE_DELETED)
        return bury(sandbox, error);
    int64_t now = clock_now();
    int64_t lifetime = sandbox->spec.expiry.lifetime;
    int64_t expires_at = expiry_after(sandbox, status, &lifetime);
    int64_t retention = expires_at ? 0 : sandbox->spec.expiry.retention;
    bool is_new =
        sandbox->settled == STATE_CREATING && status->state == STATE_RUNNING && !retention;
    int64_t discard_at = sandbox->discard_at ? sandbox->discard_at : now + retention;
    auto_json json_t *shape = shape_to_json(shape_fill(status->shape, sandbox->shape));
    return store_run(
        SQL("UPDATE sandboxes SET state = $2, reason = $3, runtime = coalesce($4, runtime),"
            " accelerator = coalesce($5, accelerator), shape_json = $6, is_archived = 0,"
            " idle_check_at = $13, updated_at = $7, expires_at = nullif($9, 0), lifetime = $10,"
            " discard_at = nullif($11, 0), trusting_epoch = coalesce(nullif($12, 0), "
            "trusting_epoch),"
            " excess_memory_mib = $14, access_at = coalesce(nullif($8, 0), access_at),"
            " command_started_at = coalesce(nullif($8, 0), command_started_at),"
            " command_at = coalesce(nullif($8, 0), command_at) WHERE id = $1",
            SQL_TEXT(sandbox->id), SQL_TEXT(state_name(status->state)), SQL_TEXT(status->reason),
            SQL_TEXT(status->runtime), SQL_TEXT(status->accelerator), SQL_JSON(shape), SQL_INT(now),
            SQL_INT(status->state == STATE_RUNNING ? now : 0), SQL_INT(expires_at),
            SQL_INT(lifetime), SQL_INT(retention ? discard_at : 0), SQL_INT(status->trusting_epoch),
            SQL_INT(is_new ? first_check_at(sandbox, now, expires_at) : now),
            SQL_INT(status->excess_memory_mib)),
        error);
}

bool sandbox_update(const char *id, const SandboxSpec *spec, GError **error)
{
    auto_json json_t *idle_policy = idle_policy_to_json(spec->idle_policy);
    auto_json json_t *resources = shape_to_json(spec->resources);
    return store_run(SQL("UPDATE sandboxes SET metadata_json = $2, auto_lifecycle_json = $3,"
                         " resources_json = $4, idle_check_at = $5, updated_at = $5 WHERE id = $1",
                         SQL_TEXT(id), SQL_JSON(spec->metadata), SQL_JSON(idle_policy),
                         SQL_JSON(resources), SQL_INT(clock_now())),
                     error);
}

bool sandbox_set_network(const char *id, PolicyRevision network, GError **error)
{
    return store_run(SQL("UPDATE sandboxes SET network_policy_json = $2, network_revision = $3"
                         " WHERE id = $1 AND network_revision < $3",
                         SQL_TEXT(id), SQL_JSON(network.policy), SQL_INT(network.revision)),
                     error);
}

bool sandbox_set_services(const char *id, const char *sealed, GError **error)
{
    return store_run(
        SQL("UPDATE sandboxes SET services_sealed = $2 WHERE id = $1 AND deleted_at IS NULL",
            SQL_TEXT(id), SQL_TEXT(sealed)),
        error);
}

bool sandbox_set_trusting_epoch(const char *id, int64_t epoch, GError **error)
{
    return store_run(
        SQL("UPDATE sandboxes SET trusting_epoch = $2 WHERE id = $1", SQL_TEXT(id), SQL_INT(epoch)),
        error);
}

json_t *sandbox_count_operation(const char *id, GError **error)
{
    /* With `coalesce`, PostgreSQL cannot prefer an index of the live ones that it thinks empty. */
    return store_find("sandbox",
                      SQL("UPDATE sandboxes SET operation_count = operation_count + 1"
                          " WHERE id = $1 AND coalesce(deleted_at, 0) = 0"
                          " RETURNING organization_id, operation_count",
                          SQL_TEXT(id)),
                      error);
}

json_t *sandbox_forget_deleted(int64_t horizon, int64_t limit, GError **error)
{
    return store_rows(
        SQL("DELETE FROM sandboxes WHERE id IN (SELECT id FROM sandboxes s WHERE deleted_at < $1"
            " AND (parent_id IS NULL OR ("
            "NOT EXISTS (SELECT 1 FROM sandboxes WHERE parent_id = s.id) AND"
            " NOT EXISTS (SELECT 1 FROM snapshots WHERE sandbox_id = s.id AND state <> 'unused')))"
            " LIMIT $2) RETURNING id",
            SQL_INT(horizon), SQL_INT(limit)),
        error);
}

bool sandbox_fail_not_running(const Sandbox *sandbox, GError **error)
{
    SandboxState destination = state_destination(sandbox->state);
    error_set(error, ERROR_CONFLICT, "the sandbox is %s", state_name(sandbox->state));
    error_add_detail(error, "reason", "sandbox_not_running");
    error_add_detail(error, "state", state_name(sandbox->state));
    if (destination <= STATE_STOPPED) {
        g_autofree char *remedy = g_strdup_printf("POST /v1/sandboxes/%s:%s", sandbox->id,
                                                  destination == STATE_STOPPED ? "start" : "wake");
        error_add_detail(error, "wake", remedy);
    }
    return false;
}
