#include "control/operation/moves.h"

#include "base/crash_point.h"
#include "base/log.h"
#include "control/egress/network.h"
#include "control/node/archives.h"
#include "control/node/node.h"
#include "control/node/protocol.h"
#include "control/node/roster.h"
#include "control/sandbox/placement.h"
#include "model/host_kind.h"
#include "rpc/cluster_methods.h"
#include "store/store.h"

static bool is_at_rest(SandboxState state)
{
    return state == STATE_SUSPENDED || state == STATE_STOPPED;
}

bool moves_revives(const Job *job)
{
    Verb verb = job->operation->verb;
    return job->sandbox->settled == STATE_FAILED &&
           g_strcmp0(job->sandbox->reason, REASON_WORKER_LOST) == 0 &&
           (verb == VERB_RESTORE || verb == VERB_ROLLBACK);
}

/* What a newer worker has saved never goes to an older one. `description` may be NULL. */
static int64_t protocol_for(const SandboxSpec *spec, const json_t *description)
{
    return MAX(protocol_of_spec(spec), json_get_int(description, "protocol"));
}

char *moves_place(const Release *release, const SandboxSpec *spec, GError **error)
{
    if (release->node_id && (release->kind == RELEASE_LOCAL || !nodes_are_remote()))
        return g_strdup(release->node_id);
    if (!nodes_are_remote())
        return roster_choose_first(error);
    g_autofree char *name = archives_name(release->snapshot_id, release->image);
    auto_json json_t *archive = release->snapshot_id ? archives_find(name, error) : json_object();
    Demand demand = {name, archives_machine(archive), spec->runtime,
                     .memory_mib = shape_fill(spec->resources, release->shape).memory_mib,
                     spec->volume_storage};
    SandboxSpec whole = *spec;
    whole.network_policy = spec->network_policy ?: release->network_policy;
    whole.services = spec->services ?: release->services;
    demand.protocol = protocol_for(&whole, json_object_get(archive, "description_json"));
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
    return placement_set_archive(sandbox->id, id, is_settled, error) && reload(job, error);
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
                     archives_machine(archive),
                     sandbox->runtime,
                     sandbox->node_id,
                     sandbox->shape.memory_mib,
                     sandbox->spec.volume_storage,
                     protocol_for(&sandbox->spec, json_object_get(archive, "description_json"))};
    g_autofree char *target = archive ? roster_place(&demand, error) : NULL;
    g_autoptr(Transaction) transaction = target ? store_begin(STORE_DURABLE, error) : NULL;
    if (!transaction || !check_may_leave(sandbox->node_id, is_lost, error) ||
        !placement_assign(sandbox->id, target, source, error) || !store_commit(transaction, error))
        return false;
    log_info("%s: moves from %s to %s", sandbox->id, sandbox->node_id, target);
    crash_point("move-assigned");
    return reload(job, error);
}

void moves_evict(const Sandbox *sandbox, const char *node_id)
{
    /* If this fails, the node's next report brings another try. */
    node_tell(node_id, WORKER_SANDBOX_EVICT,
              &(SandboxCall){sandbox->id, .generation = sandbox->placement.generation}, NULL);
}

static void evict_old_copy(const Sandbox *sandbox)
{
    if (sandbox->placement.left_node_id)
        moves_evict(sandbox, sandbox->placement.left_node_id);
}

/* Returns the status. */
static json_t *import(const Sandbox *sandbox, GError **error)
{
    auto_json json_t *archive = find_source(sandbox->placement.arriving_from, error);
    if (!archive || !archives_fetch_needs(sandbox->node_id, archive, error))
        return NULL;
    g_autofree char *image = archives_image(archive);
    auto_json json_t *provenance = sandbox_provenance(sandbox);
    SandboxCall call = {sandbox->id,
                        {.image = image},
                        sandbox->spec,
                        network_of(sandbox),
                        sandbox->default_user,
                        provenance,
                        .vcpu = sandbox->spec.resources.vcpu,
                        .generation = sandbox->placement.generation,
                        .archive_id = json_get_string(archive, "id")};
    auto_json json_t *params = sandbox_call_encode(&call);
    RpcRequest request = {WORKER_SANDBOX_IMPORT, params, deadline_in(ARCHIVE_TIMEOUT)};
    return node_request(sandbox->node_id, &request, error);
}

static bool arrive(Job *job, GError **error)
{
    const Sandbox *sandbox = job->sandbox;
    if (!sandbox->placement.arriving_from)
        return true;
    auto_json json_t *status = import(sandbox, error);
    if (!status)
        return false;
    crash_point("move-imported");
    evict_old_copy(sandbox);
    if (!placement_finish_arrival(sandbox->id, error))
        return false;
    if (sandbox->settled == STATE_FAILED)
        job_set_status(job, g_steal_pointer(&status));
    return reload(job, error);
}

/* What a sandbox that its worker does not have is to come back from. */
static const char *choose_source(const Job *job, GError **error)
{
    const char *source = job->sandbox->placement.archive_id;
    /* The owner's word counts also if the loss is yet to be recorded. */
    if (job->operation->verb == VERB_ROLLBACK && !job->sandbox->placement.is_archived)
        return job->operation->snapshot_id;
    if (source && (job->sandbox->placement.is_archived || moves_revives(job)))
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
    return source && placement_assign(job->sandbox->id, NULL, source, error) && reload(job, error);
}

/* A try that was cut short may have woken it, which only its worker knows. */
static bool leave(Job *job, GError **error)
{
    g_autoptr(SandboxStatus) status =
        codec_new(&sandbox_status_codec, node_ask(job->sandbox->node_id, WORKER_SANDBOX_STATUS,
                                                  &(SandboxCall){job->sandbox->id}, error));
    if (status && status->state != job->sandbox->settled)
        return fail(error, ERROR_CONFLICT, "the sandbox is no longer at rest");
    return status && (job->sandbox->placement.is_archived || store(job, true, error)) &&
           assign(job, job->sandbox->placement.archive_id, false, error);
}

static bool is_shelved(const Sandbox *sandbox)
{
    const Placement *placement = &sandbox->placement;
    return placement->arriving_from && placement->is_archived && !placement->left_node_id;
}

/* No worker has a copy, so the new one need not fetch it before it is used. */
static bool reassign_shelved(Job *job, GError **error)
{
    return assign(job, job->sandbox->placement.archive_id, false, error) &&
           placement_forget_left(job->sandbox->id, error) && reload(job, error);
}

/* A wake that cannot leave a draining worker is better done there than not at all. */
static bool settle_place(Job *job, GError **error)
{
    const Operation *operation = job->operation;
    bool is_draining = roster_is_draining(job->sandbox->node_id);
    if (node_is_lost(job->sandbox->node_id))
        return leave_lost(job, error);
    if (is_draining && is_shelved(job->sandbox))
        reassign_shelved(job, NULL);
    if (job->sandbox->placement.arriving_from)
        return !moves_revives(job) || change_source(job, error);
    if (!is_at_rest(job->sandbox->settled))
        return true;
    if (operation->verb == VERB_UPDATE && operation->params.is_move)
        return is_draining ? leave(job, error)
                           : job->sandbox->placement.is_archived || store(job, true, error);
    if (is_draining && verb_is_waking(operation->verb))
        leave(job, NULL);
    return true;
}

static bool deliver_source(const Job *job, GError **error)
{
    const Operation *operation = job->operation;
    if (operation->verb != VERB_CREATE && operation->verb != VERB_ROLLBACK)
        return true;
    g_autofree char *name = archives_name(operation->snapshot_id, operation->params.source.image);
    return !name || archives_deliver(job->sandbox->node_id, name, error);
}

static bool perform_where_room_is(Job *job, const JobKind *kind, GError **error)
{
    g_autoptr(GError) cause = NULL;
    if (kind->perform(job, &cause))
        return true;
    if (error_is(cause, ERROR_CAPACITY) && verb_is_waking(job->operation->verb) &&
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
    SandboxState state = job->status ? job->status->state : STATE_NONE;
    if (!is_at_rest(state))
        return true;
    /* A build stops its sandbox at each step. */
    auto_json json_t *build =
        store_row(SQL("SELECT id FROM builds WHERE sandbox_id = $1", SQL_TEXT(sandbox->id)), error);
    if (!build || json_object_size(build) > 0)
        return build != NULL;
    bool is_unchanged = sandbox->placement.is_archived && state == sandbox->settled &&
                        operation->verb != VERB_ROLLBACK &&
                        shape_equal(&job->status->shape, &sandbox->shape);
    job->is_archived = is_unchanged || store(job, false, error);
    return job->is_archived;
}

/* Placement has seen to a create, unless the worker was replaced meanwhile. An update has no
 * choice. */
static bool check_worker(const Job *job, GError **error)
{
    const Operation *operation = job->operation;
    const char *node_id = job->sandbox->node_id;
    if (operation->verb == VERB_CREATE)
        return protocol_check(node_id, &job->sandbox->spec, error);
    return protocol_check(
        node_id, &(SandboxSpec){.network_policy = operation->params.network_policy}, error);
}

bool moves_perform(Job *job, const JobKind *kind, GError **error)
{
    if (job->operation->verb == VERB_DELETE) {
        evict_old_copy(job->sandbox);
        return kind->perform(job, error);
    }
    if (job->operation->verb == VERB_UPDATE && job->operation->params.is_move &&
        is_shelved(job->sandbox))
        return !roster_is_draining(job->sandbox->node_id) || reassign_shelved(job, error);
    return settle_place(job, error) && check_worker(job, error) && arrive(job, error) &&
           deliver_source(job, error) && perform_where_room_is(job, kind, error) &&
           store_outcome(job, error);
}

bool moves_record(const Job *job, GError **error)
{
    return !job->is_archived || placement_set_archive(job->sandbox->id, NULL, true, error);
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
            operation_enqueue(sandbox_id, *verb, &(OperationParams){.is_move = true}, NULL, error);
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

static json_t *describe(const Sandbox *sandbox)
{
    if (!sandbox->placement.arriving_from) {
        g_autofree char *name = g_strconcat("sandboxes/", sandbox->id, NULL);
        return archives_describe(sandbox->node_id, name, NULL);
    }
    auto_json json_t *archive = find_source(sandbox->placement.arriving_from, NULL);
    return json_incref(json_object_get(archive, "description_json"));
}

static bool has_place_elsewhere(const Sandbox *sandbox, const json_t *description)
{
    return roster_could_place(&(Demand){.machine = host_kind_get(description),
                                        .not_on = sandbox->node_id,
                                        .storage = sandbox->spec.volume_storage,
                                        .protocol = protocol_for(&sandbox->spec, description)});
}

bool moves_has_place(const Sandbox *sandbox)
{
    /* Describing it is a call to its worker. */
    if (!roster_could_place(&(Demand){.not_on = sandbox->node_id}))
        return false;
    auto_json json_t *description = describe(sandbox);
    return has_place_elsewhere(sandbox, description);
}

bool moves_enqueue(const char *sandbox_id, const char *node_id, bool is_leaving,
                   bool *ret_is_queued, GError **error)
{
    static const Verb only_suspend[] = {VERB_SUSPEND, VERB_NONE};
    g_autoptr(Sandbox) sandbox = sandbox_load(sandbox_id, error);
    if (!sandbox || sandbox->settled > STATE_STOPPED || !g_str_equal(sandbox->node_id, node_id))
        return sandbox != NULL;
    if (moves_has_place(sandbox))
        return enqueue_if_idle(sandbox_id, sandbox, move_verbs[sandbox->settled], ret_is_queued,
                               error);
    return !is_leaving || !state_has_vmm(sandbox->settled) ||
           enqueue_if_idle(sandbox_id, sandbox, only_suspend, ret_is_queued, error);
}

bool moves_enqueue_wake(const char *sandbox_id, GError **error)
{
    static const Verb only_wake[] = {VERB_WAKE, VERB_NONE};
    g_autoptr(Sandbox) sandbox = sandbox_load(sandbox_id, error);
    if (!sandbox || g_strcmp0(sandbox->reason, REASON_HOST_SHUTDOWN) != 0)
        return sandbox != NULL;
    const char *node_id = sandbox->node_id;
    bool is_ready = node_wait_ready(node_id, 0, NULL);
    if (!is_ready || roster_is_draining(node_id)) {
        /* Of a worker that is neither ready nor lost, it is too early to tell. */
        auto_json json_t *archive = is_ready || node_is_lost(node_id)
                                        ? archives_find(sandbox->placement.archive_id, NULL)
                                        : NULL;
        if (!archive || !has_place_elsewhere(sandbox, json_object_get(archive, "description_json")))
            return true;
    }
    return enqueue_if_idle(sandbox_id, sandbox, only_wake, &(bool){false}, error);
}

bool moves_shelve(const char *sandbox_id, GError **error)
{
    g_autoptr(Transaction) transaction = store_begin(STORE_DURABLE, error);
    g_autoptr(Sandbox) sandbox = transaction ? sandbox_lock(sandbox_id, error) : NULL;
    if (!sandbox || sandbox->pending_verb || !is_at_rest(sandbox->settled) ||
        !sandbox->placement.is_archived || sandbox->placement.arriving_from)
        return sandbox != NULL;
    if (!placement_assign(sandbox_id, NULL, sandbox->placement.archive_id, error) ||
        !store_commit(transaction, error))
        return false;
    sandbox->placement.generation++;
    moves_evict(sandbox, sandbox->node_id);
    return true;
}

bool moves_enqueue_store(const char *sandbox_id, GError **error)
{
    g_autoptr(Sandbox) sandbox = sandbox_load(sandbox_id, error);
    return sandbox && (!is_at_rest(sandbox->settled) ||
                       enqueue_if_idle(sandbox_id, sandbox, move_verbs[sandbox->settled],
                                       &(bool){false}, error));
}
