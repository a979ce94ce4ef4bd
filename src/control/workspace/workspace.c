#include "control/workspace/workspace.h"

#include "base/id.h"
#include "control/egress/credential.h"
#include "control/egress/network.h"
#include "control/idle/uptime.h"
#include "control/sandbox/snapshot.h"
#include "control/seal/seal.h"
#include "store/store.h"

#define IDLE_TIMEOUT MINUTES(30)
#define OPERATION_TIMEOUT MINUTES(10)
#define UNUSED_MAX "1000" /* of an API key: those that hold nothing, and were never closed */

static bool read_create(const json_t *create, SandboxSpec *spec, GError **error)
{
    static const char *const members[] = {"template",      "runtime",   "name",           "env",
                                          "metadata",      "resources", "network_policy", "ttl",
                                          "volume_mounts", NULL};
    spec->template = "seed";
    /* No idle policy is among those. */
    return json_check_members(create, members, error) &&
           sandbox_spec_read(create, spec, NULL, error);
}

/* So that a mistake reaches the person who made it, and not the model much later. */
static bool check_create(const json_t *create, GError **error)
{
    SandboxSpec spec = {0};
    if (!read_create(create, &spec, error) || !sandbox_spec_check(&spec, error))
        return false;
    auto_json json_t *policy =
        spec.network_policy ? network_admit(spec.network_policy, error) : NULL;
    return policy || !spec.network_policy;
}

static bool add_member(const char *workspace_id, const char *id, const char *sandbox_id,
                       bool is_own, GError **error)
{
    return store_run(SQL("INSERT INTO holdings (workspace_id, id, sandbox_id, is_own)"
                         " VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING",
                         SQL_TEXT(workspace_id), SQL_TEXT(id), SQL_TEXT(sandbox_id),
                         SQL_INT(is_own)),
                     error);
}

static bool add_given(const Caller *caller, const char *workspace_id, const json_t *given,
                      GError **error)
{
    if (json_array_size(given) > WORKSPACE_SANDBOXES_MAX)
        return fail(error, ERROR_INVALID, "a session has at most %d sandboxes",
                    WORKSPACE_SANDBOXES_MAX);
    for (size_t i = 0; i < json_array_size(given); i++) {
        g_autoptr(Sandbox) sandbox =
            sandbox_get(caller, json_string_value(json_array_get(given, i)), error);
        if (!sandbox || !add_member(workspace_id, sandbox->id, sandbox->id, false, error))
            return false;
    }
    return true;
}

char *workspace_open(const Caller *caller, const WorkspaceSpec *spec, GError **error)
{
    const char *main_id = json_string_value(json_array_get(spec->given, 0));
    if (main_id && json_object_size(spec->create) + json_array_size(spec->secrets) > 0) {
        error_set(error, ERROR_INVALID,
                  "a session that is given sandboxes makes none, so it takes no settings for one");
        return NULL;
    }
    g_autofree char *id = spec->id ? g_strdup(spec->id) : id_new(WORKSPACE_PREFIX);
    auto_json json_t *create = spec->create ? json_incref(spec->create) : json_object();
    auto_json json_t *recipe = json_pack("{s:O, s:O*}", "create", create, "secrets", spec->secrets);
    g_autofree char *sealed = check_create(create, error) ? seal_json(recipe, id, error) : NULL;
    g_autoptr(Transaction) transaction = sealed ? store_begin(STORE_LAZY, error) : NULL;
    bool is_good =
        transaction &&
        store_run(SQL("DELETE FROM workspaces WHERE key_id = $1 AND main_id IS NULL AND id NOT IN"
                      " (SELECT id FROM workspaces WHERE key_id = $1 AND main_id IS NULL"
                      " ORDER BY used_at DESC LIMIT " UNUSED_MAX ")",
                      SQL_TEXT(caller->key_id)),
                  error) &&
        store_run(SQL("INSERT INTO workspaces (id, organization_id, key_id, create_sealed, main_id,"
                      " keeps, used_at) VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT DO NOTHING",
                      SQL_TEXT(id), SQL_TEXT(caller->organization_id), SQL_TEXT(caller->key_id),
                      SQL_TEXT(main_id ? NULL : sealed), SQL_TEXT(main_id), SQL_INT(spec->keeps),
                      SQL_INT(clock_now())),
                  error) &&
        add_given(caller, id, spec->given, error) && store_commit(transaction, error);
    return is_good ? g_steal_pointer(&id) : NULL;
}

/* Inside a transaction, which it keeps others from changing the workspace for. */
static json_t *lock(Workspace workspace, GError **error)
{
    return store_find("session",
                      SQL("UPDATE workspaces SET used_at = $3 WHERE id = $1 AND key_id = $2"
                          " RETURNING *",
                          SQL_TEXT(workspace.id), SQL_TEXT(workspace.caller->key_id),
                          SQL_INT(clock_now())),
                      error);
}

bool workspace_touch(Workspace workspace, GError **error)
{
    g_autoptr(Transaction) transaction = store_begin(STORE_LAZY, error);
    auto_json json_t *row = transaction ? lock(workspace, error) : NULL;
    return row && store_commit(transaction, error);
}

static bool is_gone(const Sandbox *sandbox)
{
    return !sandbox || state_destination(sandbox->state) == STATE_DELETED;
}

/* What is gone already is fine. */
static bool discard(const Caller *caller, const char *id, GError **error)
{
    g_autoptr(GError) cause = NULL;
    if (g_str_has_prefix(id, "sbx_")) {
        g_autoptr(Sandbox) sandbox = sandbox_get(caller, id, &cause);
        operation_free(is_gone(sandbox) ? NULL : lifecycle_act(sandbox, VERB_DELETE, &cause));
    } else {
        snapshot_delete(caller, id, &cause);
    }
    return !cause || error_is(cause, ERROR_NOT_FOUND) ||
           fail(error, error_code(cause), "cannot delete %s: %s", id, cause->message);
}

static bool discard_all(const Caller *caller, const json_t *rows, GError **error)
{
    for (size_t i = 0; i < json_array_size(rows); i++)
        if (!discard(caller, json_get_string(json_array_get(rows, i), "id"), error))
            return false;
    return rows != NULL;
}

bool workspace_close(Workspace workspace, GError **error)
{
    g_autoptr(Transaction) transaction = store_begin(STORE_DURABLE, error);
    auto_json json_t *row = transaction ? lock(workspace, error) : NULL;
    auto_json json_t *made =
        row ? store_rows(SQL("SELECT id FROM holdings WHERE workspace_id = $1 AND is_own = 1",
                             SQL_TEXT(workspace.id)),
                         error)
            : NULL;
    return made && (json_get_int(row, "keeps") || discard_all(workspace.caller, made, error)) &&
           store_run(SQL("DELETE FROM workspaces WHERE id = $1", SQL_TEXT(workspace.id)), error) &&
           store_commit(transaction, error);
}

bool workspace_expire(GError **error)
{
    auto_json json_t *rows =
        store_rows(SQL("SELECT id, organization_id, key_id FROM workspaces w WHERE used_at < $1"
                       " AND (keeps = 1 OR NOT EXISTS (SELECT 1 FROM holdings h JOIN sandboxes s"
                       " ON s.id = h.id WHERE h.workspace_id = w.id AND h.is_own = 1"
                       " AND s.deleted_at IS NULL AND (s.access_at >= $1 OR s.command_at >= $1)))"
                       " ORDER BY used_at LIMIT 1000",
                       SQL_INT(uptime_ago(WORKSPACE_LIFETIME))),
                   error);
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        Caller caller = {.role = ROLE_MEMBER};
        g_strlcpy(caller.organization_id, json_get_string(row, "organization_id"), ID_SIZE);
        g_strlcpy(caller.key_id, json_get_string(row, "key_id"), ID_SIZE);
        if (!workspace_close((Workspace){&caller, json_get_string(row, "id")}, error))
            return false;
    }
    return rows != NULL;
}

static json_t *find_member(Workspace workspace, const char *id, GError **error)
{
    return store_find("sandbox or checkpoint in this session",
                      SQL("SELECT * FROM holdings WHERE workspace_id = $1 AND id = $2",
                          SQL_TEXT(workspace.id), SQL_TEXT(id)),
                      error);
}

/* Takes `operation`. */
static bool await(Operation *operation, GError **error)
{
    g_autoptr(Operation) taken = operation;
    return taken && operation_wait_success(taken->id, deadline_in(OPERATION_TIMEOUT), error);
}

/* Such a secret belongs to one sandbox and goes with it. A fork has a copy already, unless the
 * parent's was deleted or is not marked for forks. */
static bool lend_secrets(Workspace workspace, const json_t *recipe, const char *sandbox_id,
                         bool is_fork, GError **error)
{
    const json_t *secrets = json_object_get(recipe, "secrets");
    for (size_t i = 0; i < json_array_size(secrets); i++) {
        const json_t *secret = json_array_get(secrets, i);
        CredentialSpec spec = {
            .scope = SCOPE_SANDBOX, .sandbox_id = sandbox_id, .goes_to_forks = true};
        json_t *hosts = NULL;
        bool is_valid = json_read_string(secret, "name", JSON_REQUIRED, &spec.name, error) &&
                        json_read_string(secret, "value", JSON_REQUIRED, &spec.value, error) &&
                        json_read_array(secret, "allowed_hosts", JSON_REQUIRED, &hosts, error);
        spec.allowed_hosts = hosts;
        g_autoptr(GError) cause = NULL;
        auto_json json_t *stored =
            is_valid ? credential_create(workspace.caller, &spec, &cause) : NULL;
        if (stored || (is_fork && error_is(cause, ERROR_CONFLICT)))
            continue;
        if (cause)
            g_propagate_error(error, g_steal_pointer(&cause));
        return fail_prefix(error, "the session's secrets");
    }
    return true;
}

static json_t *recipe_of(const json_t *row, GError **error)
{
    const char *sealed = json_get_string(row, "create_sealed");
    return sealed ? unseal_json(sealed, json_get_string(row, "id"), error) : json_object();
}

static Operation *make_main(Workspace workspace, const json_t *row, GError **error)
{
    auto_json json_t *recipe = recipe_of(row, error);
    IdlePolicy idle_policy = idle_policy_simple(IDLE_TIMEOUT, STATE_SUSPENDED);
    idle_policy.wakes_on_command = true;
    SandboxSpec spec = {0};
    if (!recipe || !read_create(json_object_get(recipe, "create"), &spec, error))
        return NULL;
    auto_json json_t *metadata = json_pack("{s:s}", "mcp_session", workspace.id);
    json_object_update(metadata, spec.metadata);
    spec.metadata = metadata;
    spec.idle_policy = &idle_policy;
    g_autoptr(Operation) operation = lifecycle_create(workspace.caller, &spec, NULL, error);
    return operation &&
                   add_member(workspace.id, operation->sandbox_id, operation->sandbox_id, true,
                              error) &&
                   lend_secrets(workspace, recipe, operation->sandbox_id, false, error) &&
                   store_run(SQL("UPDATE workspaces SET main_id = $2 WHERE id = $1",
                                 SQL_TEXT(workspace.id), SQL_TEXT(operation->sandbox_id)),
                             error)
               ? g_steal_pointer(&operation)
               : NULL;
}

static char *find_main(Workspace workspace, bool *ret_is_new, GError **error)
{
    g_autoptr(Transaction) transaction = store_begin(STORE_DURABLE, error);
    auto_json json_t *row = transaction ? lock(workspace, error) : NULL;
    if (!row)
        return NULL;
    const char *id = json_get_string(row, "main_id");
    g_autoptr(GError) cause = NULL;
    g_autoptr(Sandbox) sandbox = id ? sandbox_load(id, &cause) : NULL;
    bool is_missing = is_gone(sandbox) && (!cause || error_is(cause, ERROR_NOT_FOUND));
    *ret_is_new = is_missing && json_get_string(row, "create_sealed");
    if (!*ret_is_new)
        return g_strdup(id);
    g_autoptr(Operation) operation = make_main(workspace, row, error);
    if (!operation || !store_commit(transaction, error))
        return NULL;
    g_clear_pointer(&transaction, transaction_free);
    g_autofree char *new_id = g_strdup(operation->sandbox_id);
    return await(g_steal_pointer(&operation), error) ? g_steal_pointer(&new_id) : NULL;
}

Sandbox *workspace_sandbox(Workspace workspace, const char *id, bool *ret_is_new, GError **error)
{
    *ret_is_new = false;
    g_autofree char *chosen = id ? g_strdup(id) : find_main(workspace, ret_is_new, error);
    auto_json json_t *member = chosen ? find_member(workspace, chosen, error) : NULL;
    g_autoptr(Sandbox) sandbox = member ? sandbox_get(workspace.caller, chosen, error) : NULL;
    /* Its own sandbox has halted or crashed, and there is no tool to start one. */
    if (sandbox && sandbox->state == STATE_STOPPED && json_get_int(member, "is_own") &&
        !await(lifecycle_act(sandbox, VERB_START, error), error))
        return NULL;
    return g_steal_pointer(&sandbox);
}

json_t *workspace_running(Workspace workspace, GError **error)
{
    auto_json json_t *rows =
        store_rows(SQL("SELECT id FROM holdings WHERE workspace_id = $1 AND id = sandbox_id",
                       SQL_TEXT(workspace.id)),
                   error);
    for (size_t i = json_array_size(rows); i-- > 0;) {
        g_autoptr(Sandbox) sandbox =
            sandbox_load(json_get_string(json_array_get(rows, i), "id"), NULL);
        if (!sandbox || sandbox->state != STATE_RUNNING)
            json_array_remove(rows, i);
    }
    return g_steal_pointer(&rows);
}

/* Begins the transaction in which it gets so many more sandboxes, or with 0, a checkpoint. */
static Transaction *make_room(Workspace workspace, int64_t sandboxes, GError **error)
{
    g_autoptr(Transaction) transaction = store_begin(STORE_DURABLE, error);
    auto_json json_t *row = transaction ? lock(workspace, error) : NULL;
    auto_json json_t *counts =
        row ? store_row(SQL("SELECT (SELECT COUNT(*) FROM holdings h WHERE workspace_id = $1 AND"
                            " h.id = h.sandbox_id AND NOT EXISTS (SELECT 1 FROM sandboxes s"
                            " WHERE s.id = h.id AND s.deleted_at IS NOT NULL)) AS sandboxes,"
                            " (SELECT COUNT(*) FROM holdings WHERE workspace_id = $1 AND"
                            " id <> sandbox_id) AS checkpoints",
                            SQL_TEXT(workspace.id)),
                        error)
            : NULL;
    if (!counts)
        return NULL;
    int most = sandboxes ? WORKSPACE_SANDBOXES_MAX : WORKSPACE_CHECKPOINTS_MAX;
    const char *kind = sandboxes ? "sandboxes" : "checkpoints";
    if (json_get_int(counts, kind) + MAX(sandboxes, 1) <= most)
        return g_steal_pointer(&transaction);
    error_set(error, ERROR_QUOTA, "a session has at most %d %s; delete some", most, kind);
    return NULL;
}

/* For what could not be made after all. */
static void remove_member(Workspace workspace, const char *id)
{
    store_run(SQL("DELETE FROM holdings WHERE workspace_id = $1 AND id = $2",
                  SQL_TEXT(workspace.id), SQL_TEXT(id)),
              NULL);
}

char *workspace_checkpoint(Workspace workspace, const Sandbox *sandbox, const char *label,
                           GError **error)
{
    g_autoptr(Transaction) transaction = make_room(workspace, 0, error);
    g_autoptr(Operation) operation =
        transaction ? lifecycle_checkpoint(sandbox, label, false, error) : NULL;
    if (!operation || !add_member(workspace.id, operation->snapshot_id, sandbox->id, true, error) ||
        !store_commit(transaction, error))
        return NULL;
    g_clear_pointer(&transaction, transaction_free);
    if (operation_wait_success(operation->id, DEADLINE_NEVER, error))
        return g_strdup(operation->snapshot_id);
    remove_member(workspace, operation->snapshot_id);
    return NULL;
}

/* Fails if the child could not be made, or if the session has ended too soon to see it. */
static bool adopt(Workspace workspace, const char *child_id, GError **error)
{
    g_autoptr(Transaction) transaction = store_begin(STORE_DURABLE, error);
    auto_json json_t *row = transaction ? lock(workspace, error) : NULL;
    auto_json json_t *recipe = row ? recipe_of(row, error) : NULL;
    g_autoptr(Sandbox) child = recipe ? sandbox_get(workspace.caller, child_id, error) : NULL;
    return child && lend_secrets(workspace, recipe, child_id, true, error) &&
           store_commit(transaction, error);
}

json_t *workspace_fork(Workspace workspace, const Sandbox *sandbox, int64_t count, GError **error)
{
    g_autoptr(Transaction) transaction = make_room(workspace, count, error);
    g_autoptr(Operation) operation =
        transaction ? lifecycle_fork(sandbox, &(ForkSpec){count, workspace.caller->user_id}, error)
                    : NULL;
    json_t *planned = operation ? operation->params.children : NULL;
    for (size_t i = 0; i < json_array_size(planned); i++) {
        const char *id = json_string_value(json_array_get(planned, i));
        if (!add_member(workspace.id, id, id, true, error))
            return NULL;
    }
    if (!operation || !store_commit(transaction, error))
        return NULL;
    g_clear_pointer(&transaction, transaction_free);

    g_autoptr(GError) cause = NULL;
    operation_wait_success(operation->id, DEADLINE_NEVER, &cause);
    auto_json json_t *children = json_array();
    for (size_t i = 0; i < json_array_size(planned); i++) {
        const char *id = json_string_value(json_array_get(planned, i));
        if (adopt(workspace, id, cause ? NULL : &cause)) {
            json_array_append_new(children, json_string(id));
        } else {
            discard(workspace.caller, id, NULL);
            remove_member(workspace, id);
        }
    }
    if (json_array_size(children) > 0)
        return g_steal_pointer(&children);
    g_propagate_error(error, g_steal_pointer(&cause));
    return NULL;
}

char *workspace_rollback(Workspace workspace, const char *checkpoint, GError **error)
{
    auto_json json_t *member = find_member(workspace, checkpoint, error);
    g_autoptr(Sandbox) sandbox =
        member ? sandbox_get(workspace.caller, json_get_string(member, "sandbox_id"), error) : NULL;
    return sandbox && await(lifecycle_rollback(sandbox, checkpoint, true, error), error)
               ? g_strdup(sandbox->id)
               : NULL;
}

bool workspace_delete(Workspace workspace, const char *id, GError **error)
{
    g_autoptr(Transaction) transaction = store_begin(STORE_DURABLE, error);
    auto_json json_t *row = transaction ? lock(workspace, error) : NULL;
    auto_json json_t *member = row ? find_member(workspace, id, error) : NULL;
    if (!member)
        return false;
    if (!json_get_int(member, "is_own"))
        return fail(error, ERROR_FORBIDDEN, "this session was given %s, and cannot delete it", id);
    auto_json json_t *doomed =
        store_rows(SQL("DELETE FROM holdings WHERE workspace_id = $1 AND $2 IN (id, sandbox_id)"
                       " RETURNING id",
                       SQL_TEXT(workspace.id), SQL_TEXT(id)),
                   error);
    return discard_all(workspace.caller, doomed, error) && store_commit(transaction, error);
}
