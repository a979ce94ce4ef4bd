#include "control/sandbox/sandbox.h"

#include "base/id.h"
#include "control/node/node.h"
#include "control/sandbox/expiry.h"
#include "control/seal/seal.h"
#include "control/tenancy/organization.h"
#include "store/store.h"

/* The state that clients see follows from the first operation that is not complete. */
#define SELECT_SANDBOXES                                                                           \
    "SELECT s.*, (SELECT verb FROM operations WHERE sandbox_id = s.id AND completed_at IS NULL"    \
    " ORDER BY position LIMIT 1) AS pending_verb FROM sandboxes s"

/* Takes `row`; NULL gives NULL. */
static Sandbox *sandbox_from_row(json_t *row)
{
    if (!row)
        return NULL;
    SandboxState settled = state_from_name(json_get_string(row, "state"));
    Sandbox sandbox = {
        .row = row,
        .id = json_get_string(row, "id"),
        .organization_id = json_get_string(row, "organization_id"),
        .user_id = json_get_string(row, "user_id"),
        .node_id = json_get_string(row, "node_id"),
        .name = json_get_string(row, "name"),
        .parent_id = json_get_string(row, "parent_id"),
        .state = state_during(verb_from_name(json_get_string(row, "pending_verb")), settled),
        .settled = settled,
        .reason = json_get_string(row, "reason"),
        .template = json_get_string(row, "template"),
        .template_digest = json_get_string(row, "template_digest"),
        .runtime = json_get_string(row, "runtime"),
        .accelerator = json_get_string(row, "accelerator"),
        .default_user = json_get_string(row, "default_user"),
        .workdir = json_get_string(row, "workdir"),
        .resources = shape_from_json(json_object_get(row, "resources_json")),
        .shape = shape_from_json(json_object_get(row, "shape_json")),
        .metadata = json_object_get(row, "metadata_json"),
        .created_at = json_get_int(row, "created_at"),
        .updated_at = json_get_int(row, "updated_at"),
    };
    return g_memdup2(&sandbox, sizeof sandbox);
}

void sandbox_free(Sandbox *sandbox)
{
    if (!sandbox)
        return;
    json_decref(sandbox->row);
    g_free(sandbox);
}

Sandbox *sandbox_get(const Caller *caller, const char *id, GError **error)
{
    if (!id_is_valid(id, "sbx_")) {
        error_set(error, ERROR_INVALID, "a sandbox's id is `sbx_` and a UUID");
        return NULL;
    }
    return sandbox_from_row(store_find(
        "sandbox",
        SQL(SELECT_SANDBOXES " WHERE id = $1 AND organization_id = $2 AND deleted_at IS NULL",
            SQL_TEXT(id), SQL_TEXT(caller->organization_id)),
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

GPtrArray *sandbox_list(const Caller *caller, const char *before_id, int64_t limit, GError **error)
{
    return list(SQL(SELECT_SANDBOXES " WHERE organization_id = $1 AND deleted_at IS NULL"
                                     " AND id < $2 ORDER BY id DESC LIMIT $3",
                    SQL_TEXT(caller->organization_id),
                    SQL_TEXT(before_id ? before_id : ID_AFTER_ALL), SQL_INT(limit)),
                error);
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
    const char *sealed = json_get_string(sandbox->row, "env_sealed");
    return sealed ? unseal_json(sealed, sandbox->id, error) : json_object();
}

IdlePolicy sandbox_idle_policy(const Sandbox *sandbox)
{
    IdlePolicy policy = {0};
    idle_policy_parse(json_object_get(sandbox->row, "auto_lifecycle_json"), &policy, NULL);
    return policy;
}

bool sandbox_is_set_aside(const Sandbox *sandbox)
{
    return g_strcmp0(sandbox->reason, REASON_MEMORY_PRESSURE) == 0 ||
           g_strcmp0(sandbox->reason, REASON_DISK_PRESSURE) == 0 ||
           g_strcmp0(sandbox->reason, REASON_HOST_SHUTDOWN) == 0;
}

json_t *sandbox_call(const Sandbox *sandbox, const char *method, GError **error)
{
    return node_call(sandbox->node_id, method, json_pack("{s:s}", "sandbox_id", sandbox->id),
                     error);
}

/* The row stays for a while, so that an orphan on a worker is known to be one. */
static bool bury(const Sandbox *sandbox, GError **error)
{
    return (sandbox->settled == STATE_DELETED ||
            organization_count_sandbox(sandbox->id, -1, error)) &&
           store_run(SQL("UPDATE sandboxes SET state = 'deleted', env_sealed = NULL,"
                         " idle_check_at = NULL, updated_at = $2, deleted_at = $2 WHERE id = $1",
                         SQL_TEXT(sandbox->id), SQL_INT(clock_now())),
                     error) &&
           store_run(SQL("DELETE FROM credentials WHERE owner_id = $1", SQL_TEXT(sandbox->id)),
                     error);
}

bool sandbox_settle(const Sandbox *sandbox, SandboxState state, const json_t *status,
                    const char *reason, GError **error)
{
    store_notify(TOPIC_SANDBOX, sandbox->id);
    store_notify(TOPIC_SANDBOXES, sandbox->organization_id);
    if (state == STATE_DELETED)
        return bury(sandbox, error);
    if (!reason)
        reason = json_get_string(status, "reason");
    if (!expiry_settle(sandbox, state, reason, error))
        return false;
    int64_t now = clock_now();
    return store_run(
        SQL("UPDATE sandboxes SET state = $2, reason = $3, runtime = coalesce($4, runtime),"
            " accelerator = coalesce($5, accelerator), shape_json = coalesce($6, shape_json),"
            " is_archived = 0, idle_check_at = $7, updated_at = $7,"
            " access_at = coalesce(nullif($8, 0), access_at),"
            " command_started_at = coalesce(nullif($8, 0), command_started_at),"
            " command_at = coalesce(nullif($8, 0), command_at) WHERE id = $1",
            SQL_TEXT(sandbox->id), SQL_TEXT(state_name(state)), SQL_TEXT(reason),
            SQL_TEXT(json_get_string(status, "runtime")),
            SQL_TEXT(json_get_string(status, "accelerator")),
            SQL_JSON(json_object_get(status, "shape")), SQL_INT(now),
            SQL_INT(state == STATE_RUNNING ? now : 0)),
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
