#include "control/operation/moves.h"

#include "base/crash_point.h"
#include "base/log.h"
#include "control/node/archives.h"
#include "control/node/node.h"
#include "control/node/roster.h"
#include "rpc/cluster_methods.h"
#include "store/store.h"

static bool is_at_rest(SandboxState state)
{
    return state == STATE_SUSPENDED || state == STATE_STOPPED;
}

static bool is_archived(const Sandbox *sandbox)
{
    return json_get_int(sandbox->row, "is_archived");
}

static bool is_waking(Verb verb)
{
    return verb == VERB_WAKE || verb == VERB_RESUME || verb == VERB_RESTORE || verb == VERB_START;
}

bool moves_is_ours(const Operation *operation)
{
    return json_get_bool(operation->params, "is_move");
}

bool moves_revives(const Job *job)
{
    Verb verb = job->operation->verb;
    return job->sandbox->settled == STATE_FAILED &&
           g_strcmp0(job->sandbox->reason, REASON_WORKER_LOST) == 0 &&
           (verb == VERB_RESTORE || verb == VERB_ROLLBACK);
}

char *moves_place(const Release *release, Shape resources, const char *runtime, GError **error)
{
    /* A fork's child and a build's sandbox have no row, and start from what only one node has. */
    if (release->node_id && (!release->row || !nodes_are_remote()))
        return g_strdup(release->node_id);
    if (!nodes_are_remote())
        return node_choose(error);
    g_autofree char *name = archives_name(release->snapshot_id, release->image);
    auto_json json_t *archive = release->snapshot_id ? archives_find(name, error) : json_object();
    Demand demand = {name, archives_machine(archive), runtime,
                     .memory_mib = shape_fill(resources, release->shape).memory_mib};
    return archive ? roster_place(&demand, error) : NULL;
}

static bool reload(Job *job, GError **error)
{
    Sandbox *fresh = sandbox_load(job->operation->sandbox_id, error);
    if (!fresh)
        return false;
    sandbox_free(job->sandbox);
    job->sandbox = fresh;
    return true;
}

/* `is_settled` says that the store already has the state that is being stored. */
static bool store(Job *job, bool is_settled, GError **error)
{
    const Sandbox *sandbox = job->sandbox;
    g_autofree char *name = g_strconcat("sandboxes/", sandbox->id, NULL);
    g_autofree char *id = archives_store(sandbox->node_id, name, sandbox->id, error);
    if (!id)
        return fail_prefix(error, "the sandbox is safe on its worker, but not in the bucket");
    return store_run(SQL("UPDATE sandboxes SET archive_id = $2, is_archived = $3 WHERE id = $1",
                         SQL_TEXT(sandbox->id), SQL_TEXT(id), SQL_INT(is_settled)),
                     error) &&
           reload(job, error);
}

/* `source` is an archive's or a snapshot's id. */
static json_t *find_source(const char *source, GError **error)
{
    g_autofree char *name =
        g_str_has_prefix(source, "snap_") ? archives_name(source, NULL) : g_strdup(source);
    return archives_find(name, error);
}

/* Inside the transaction, so that the old node cannot come back meanwhile. */
static bool check_may_leave(const char *node_id, bool is_lost, GError **error)
{
    auto_json json_t *row =
        store_row(SQL("SELECT is_lost FROM nodes WHERE id = $1", SQL_TEXT(node_id)), error);
    if (!row || !is_lost || json_get_int(row, "is_lost"))
        return row != NULL;
    error_set(error, ERROR_UNAVAILABLE, "the worker is coming back");
    error_add_detail(error, "reason", "rpc_broken");
    return false;
}

static bool assign(Job *job, const char *source, bool is_lost, GError **error)
{
    const Sandbox *sandbox = job->sandbox;
    auto_json json_t *archive = find_source(source, error);
    if (archive && json_object_size(archive) == 0)
        return fail(error, ERROR_PRECONDITION, "its data is not in the bucket");
    Demand demand = {json_get_string(json_object_get(archive, "description_json"), "image"),
                     archives_machine(archive), sandbox->runtime, sandbox->node_id,
                     sandbox->shape.memory_mib};
    g_autofree char *target = archive ? roster_place(&demand, error) : NULL;
    g_autoptr(Transaction) transaction = target ? store_begin(STORE_DURABLE, error) : NULL;
    if (!transaction || !check_may_leave(sandbox->node_id, is_lost, error) ||
        !store_run(SQL("UPDATE sandboxes SET node_id = $2, generation = generation + 1,"
                       " arriving_from = $3, left_node_id = node_id WHERE id = $1",
                       SQL_TEXT(sandbox->id), SQL_TEXT(target), SQL_TEXT(source)),
                   error) ||
        !store_commit(transaction, error))
        return false;
    log_info("%s: moves from %s to %s", sandbox->id, sandbox->node_id, target);
    crash_point("move-assigned");
    return reload(job, error);
}

void moves_evict(const json_t *row, const char *node_id)
{
    /* If this fails, the node's next report brings another try. */
    json_decref(node_call(node_id, WORKER_SANDBOX_EVICT,
                          json_pack("{s:s, s:I}", "sandbox_id", json_get_string(row, "id"),
                                    "generation", (json_int_t)json_get_int(row, "generation")),
                          NULL));
}

static void evict_old_copy(const Sandbox *sandbox)
{
    const char *node_id = json_get_string(sandbox->row, "left_node_id");
    if (node_id)
        moves_evict(sandbox->row, node_id);
}

static json_t *import_params(const Sandbox *sandbox, const char *source, GError **error)
{
    auto_json json_t *archive = find_source(source, error);
    json_t *params = archive ? archives_pave(sandbox->node_id, archive, error) : NULL;
    json_t *policy = json_object_get(sandbox->row, "network_policy_json");
    json_int_t revision = json_get_int(sandbox->row, "network_revision");
    json_object_update_new(
        params,
        json_pack("{s:s, s:I, s:I, s:o*}", "sandbox_id", sandbox->id, "generation",
                  (json_int_t)json_get_int(sandbox->row, "generation"), "vcpu",
                  (json_int_t)sandbox->resources.vcpu, "network",
                  policy ? json_pack("{s:O, s:I}", "policy", policy, "revision", revision) : NULL));
    return params;
}

static bool arrive(Job *job, GError **error)
{
    const Sandbox *sandbox = job->sandbox;
    const char *source = json_get_string(sandbox->row, "arriving_from");
    if (!source)
        return true;
    auto_json json_t *params = import_params(sandbox, source, error);
    RpcRequest request = {WORKER_SANDBOX_IMPORT, params, deadline_in(ARCHIVE_TIMEOUT)};
    auto_json json_t *status = params ? node_request(sandbox->node_id, &request, error) : NULL;
    if (!status)
        return false;
    crash_point("move-imported");
    evict_old_copy(sandbox);
    if (!store_run(SQL("UPDATE sandboxes SET arriving_from = NULL, left_node_id = NULL"
                       " WHERE id = $1",
                       SQL_TEXT(sandbox->id)),
                   error))
        return false;
    if (sandbox->settled == STATE_FAILED) {
        json_decref(job->status);
        job->status = g_steal_pointer(&status);
    }
    return reload(job, error);
}

/* What a sandbox that its worker does not have is to come back from. */
static const char *choose_source(const Job *job, GError **error)
{
    const char *source = json_get_string(job->sandbox->row, "archive_id");
    /* The owner's word counts also if the loss is yet to be recorded. */
    if (job->operation->verb == VERB_ROLLBACK && !is_archived(job->sandbox))
        return job->operation->snapshot_id;
    if (source && (is_archived(job->sandbox) || moves_revives(job)))
        return source;
    error_set(error, ERROR_PRECONDITION, "the sandbox's worker is lost%s",
              moves_revives(job) ? ", and it was never suspended or stopped" : "");
    error_add_detail(error, "reason", REASON_WORKER_LOST);
    return NULL;
}

static bool leave_lost(Job *job, GError **error)
{
    const char *source = choose_source(job, error);
    return source && assign(job, source, true, error);
}

/* An earlier try to revive it has failed, and may have asked for something else. */
static bool change_source(Job *job, GError **error)
{
    const char *source = choose_source(job, error);
    return source &&
           store_run(SQL("UPDATE sandboxes SET arriving_from = $2, generation = generation + 1"
                         " WHERE id = $1",
                         SQL_TEXT(job->sandbox->id), SQL_TEXT(source)),
                     error) &&
           reload(job, error);
}

/* A try that was cut short may have woken it, which only its worker knows. */
static bool leave(Job *job, GError **error)
{
    auto_json json_t *status = sandbox_call(job->sandbox, WORKER_SANDBOX_STATUS, error);
    if (status && state_from_name(json_get_string(status, "state")) != job->sandbox->settled)
        return fail(error, ERROR_CONFLICT, "the sandbox is no longer at rest");
    return status && (is_archived(job->sandbox) || store(job, true, error)) &&
           assign(job, json_get_string(job->sandbox->row, "archive_id"), false, error);
}

/* A wake that cannot leave a draining worker is better done there than not at all. */
static bool settle_place(Job *job, GError **error)
{
    const Operation *operation = job->operation;
    bool is_draining = roster_is_draining(job->sandbox->node_id);
    if (node_is_lost(job->sandbox->node_id))
        return leave_lost(job, error);
    if (json_object_get(job->sandbox->row, "arriving_from"))
        return !moves_revives(job) || change_source(job, error);
    if (!is_at_rest(job->sandbox->settled))
        return true;
    if (operation->verb == VERB_UPDATE && moves_is_ours(operation))
        return is_draining ? leave(job, error)
                           : is_archived(job->sandbox) || store(job, true, error);
    if (is_draining && is_waking(operation->verb))
        leave(job, NULL);
    return true;
}

static bool deliver_source(const Job *job, GError **error)
{
    const Operation *operation = job->operation;
    if (operation->verb != VERB_CREATE && operation->verb != VERB_ROLLBACK)
        return true;
    g_autofree char *name =
        archives_name(operation->snapshot_id, json_get_string(operation->params, "image"));
    return !name || archives_deliver(job->sandbox->node_id, name, error);
}

static bool perform_where_room_is(Job *job, const JobKind *kind, GError **error)
{
    g_autoptr(GError) cause = NULL;
    if (kind->perform(job, &cause))
        return true;
    if (error_is(cause, ERROR_CAPACITY) && is_waking(job->operation->verb) &&
        is_at_rest(job->sandbox->settled) && leave(job, NULL))
        return arrive(job, error) && kind->perform(job, error);
    g_propagate_error(error, g_steal_pointer(&cause));
    return false;
}

static bool store_outcome(Job *job, GError **error)
{
    const Operation *operation = job->operation;
    const Sandbox *sandbox = job->sandbox;
    if (operation->verb == VERB_CHECKPOINT) {
        g_autofree char *name = archives_name(operation->snapshot_id, NULL);
        g_autofree char *id = archives_store(sandbox->node_id, name, sandbox->id, error);
        return id != NULL;
    }
    SandboxState state = state_from_name(json_get_string(job->status, "state"));
    if (!is_at_rest(state))
        return true;
    /* A build stops its sandbox at each step. */
    auto_json json_t *build =
        store_row(SQL("SELECT id FROM builds WHERE sandbox_id = $1", SQL_TEXT(sandbox->id)), error);
    if (!build || json_object_size(build) > 0)
        return build != NULL;
    bool is_unchanged =
        is_archived(sandbox) && state == sandbox->settled && operation->verb != VERB_ROLLBACK;
    return (is_unchanged || store(job, false, error)) &&
           json_object_set(job->notes, "is_archived", json_true()) == 0;
}

bool moves_perform(Job *job, const JobKind *kind, GError **error)
{
    if (job->operation->verb == VERB_DELETE) {
        evict_old_copy(job->sandbox);
        return kind->perform(job, error);
    }
    return settle_place(job, error) && arrive(job, error) && deliver_source(job, error) &&
           perform_where_room_is(job, kind, error) && store_outcome(job, error);
}

bool moves_record(const Job *job, GError **error)
{
    return !json_get_bool(job->notes, "is_archived") ||
           store_run(SQL("UPDATE sandboxes SET is_archived = 1 WHERE id = $1",
                         SQL_TEXT(job->sandbox->id)),
                     error);
}

static bool enqueue_if_idle(const char *sandbox_id, const Sandbox *seen, const Verb *verbs,
                            bool *ret_is_queued, GError **error)
{
    g_autoptr(Transaction) transaction = store_begin(STORE_DURABLE, error);
    g_autoptr(Sandbox) sandbox = transaction ? sandbox_lock(sandbox_id, error) : NULL;
    g_autoptr(GPtrArray) pending = sandbox ? operation_list_pending(sandbox_id, error) : NULL;
    if (!pending || pending->len > 0 || sandbox->settled != seen->settled ||
        !g_str_equal(sandbox->node_id, seen->node_id))
        return pending != NULL;
    for (const Verb *verb = verbs; *verb; verb++) {
        g_autoptr(Operation) operation =
            operation_enqueue(sandbox_id, *verb, json_pack("{s:b}", "is_move", true), NULL, error);
        if (!operation)
            return false;
    }
    return *ret_is_queued = store_commit(transaction, error);
}

static const Verb *const move_verbs[] = {
    [STATE_RUNNING] = (const Verb[]){VERB_SUSPEND, VERB_WAKE, VERB_NONE},
    [STATE_PAUSED] = (const Verb[]){VERB_SUSPEND, VERB_WAKE, VERB_PAUSE, VERB_NONE},
    [STATE_SUSPENDED] = (const Verb[]){VERB_UPDATE, VERB_NONE},
    [STATE_STOPPED] = (const Verb[]){VERB_UPDATE, VERB_NONE},
};

bool moves_enqueue(const char *sandbox_id, const char *node_id, bool *ret_is_queued, GError **error)
{
    g_autoptr(Sandbox) sandbox = sandbox_load(sandbox_id, error);
    if (!sandbox || sandbox->settled > STATE_STOPPED || !g_str_equal(sandbox->node_id, node_id))
        return sandbox != NULL;
    auto_json json_t *description =
        node_call(node_id, WORKER_ARCHIVE_DESCRIBE,
                  json_pack("{s:s+}", "name", "sandboxes/", sandbox_id), NULL);
    Demand demand = {.machine = json_get_string(description, "machine"), .not_on = node_id};
    return !roster_could_place(&demand) ||
           enqueue_if_idle(sandbox_id, sandbox, move_verbs[sandbox->settled], ret_is_queued, error);
}

bool moves_enqueue_store(const char *sandbox_id, GError **error)
{
    g_autoptr(Sandbox) sandbox = sandbox_load(sandbox_id, error);
    return sandbox && (!is_at_rest(sandbox->settled) ||
                       enqueue_if_idle(sandbox_id, sandbox, move_verbs[sandbox->settled],
                                       &(bool){false}, error));
}
