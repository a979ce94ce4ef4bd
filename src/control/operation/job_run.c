#include "control/operation/job_run.h"

#include "base/crash_point.h"
#include "base/log.h"
#include "control/egress/credential.h"
#include "control/idle/idle.h"
#include "control/node/node.h"
#include "control/operation/moves.h"
#include "control/sandbox/snapshot.h"
#include "control/service/service.h"
#include "store/replica.h"
#include "store/store.h"

#define WORKER_WAIT MINUTES(5)
#define EVENTS_MAX 40 /* which ends an operation that crashes a process each time */
#define RETRY_PAUSE MILLISECONDS(100)
#define REMOTE_RETRY_PAUSE SECONDS(1) /* a worker refuses calls until it has its lease back */

static const JobKind *const kinds[] = {
    [VERB_CREATE] = &create_job,      [VERB_UPDATE] = &update_job,
    [VERB_DELETE] = &delete_job,      [VERB_PAUSE] = &transition_job,
    [VERB_SUSPEND] = &transition_job, [VERB_WAKE] = &transition_job,
    [VERB_RESUME] = &transition_job,  [VERB_RESTORE] = &transition_job,
    [VERB_START] = &transition_job,   [VERB_STOP] = &transition_job,
    [VERB_KILL] = &transition_job,    [VERB_CHECKPOINT] = &checkpoint_job,
    [VERB_ROLLBACK] = &rollback_job,  [VERB_FORK] = &fork_job,
    [VERB_COMMIT] = &commit_job,
};

static void job_done(Job *job)
{
    sandbox_free(job->sandbox);
    codec_free(job->status);
    json_decref(job->result);
    codec_free(job->snapshot);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Job, job_done)

static bool add_event(Job *job, const char *event, const char *message, GError **error)
{
    /* The operation's row is this replica's to write, while it has the sandbox's claim. */
    g_autoptr(Transaction) transaction = store_begin_in(replica_id(), STORE_LAZY, error);
    return transaction && operation_mark_running(job->operation, event, message, error) &&
           store_commit(transaction, error);
}

static bool check_may_try(const Job *job, GError **error)
{
    if (json_array_size(job->operation->events) > EVENTS_MAX)
        return fail(error, ERROR_UNAVAILABLE, "it was interrupted too many times");
    if (job->operation->verb == VERB_DELETE)
        return true;
    if (job->sandbox->settled == STATE_DELETED)
        return fail(error, ERROR_NOT_FOUND, "the sandbox has been deleted");
    return job->sandbox->settled != STATE_FAILED || moves_revives(job) ||
           sandbox_fail_not_running(job->sandbox, error);
}

static bool await_node(const char *node_id, GError **error)
{
    return node_wait_ready(node_id, deadline_in(WORKER_WAIT), NULL) || node_is_lost(node_id) ||
           node_wait_ready(node_id, 0, error);
}

static bool may_restore_guest(Verb verb)
{
    return verb == VERB_CREATE || verb == VERB_START || verb == VERB_WAKE || verb == VERB_RESUME ||
           verb == VERB_RESTORE || verb == VERB_ROLLBACK;
}

/* A create that cannot have its services fails. Any other operation has done what it was for. */
static bool start_services(Job *job, GError **error)
{
    bool is_create = job->operation->verb == VERB_CREATE;
    if (!may_restore_guest(job->operation->verb) || !job->status ||
        job->status->state != STATE_RUNNING || (is_create && !job->sandbox->services_sealed))
        return true;
    g_autoptr(GError) cause = NULL;
    g_autoptr(Sandbox) sandbox = sandbox_load(job->sandbox->id, &cause);
    guest_assume_running(job->sandbox->id);
    if (sandbox && sandbox->services_sealed && services_sync(sandbox, &cause) && is_create)
        services_await_start(sandbox);
    guest_assume_running(NULL);
    if (cause && !is_create)
        log_warning("%s: cannot start its services: %s", job->sandbox->id, cause->message);
    if (!cause || !is_create)
        return true;
    delete_job.perform(job, NULL);
    return fail(error, error_code(cause), "cannot start its services: %s",
                keeper_is_too_old(cause) ? "the agent in its snapshot is too old; build the "
                                           "template again, or add them after a stop and start"
                                         : cause->message);
}

static bool perform(Job *job, GError **error)
{
    const JobKind *kind = kinds[job->operation->verb];
    while (check_may_try(job, error) && await_node(job->sandbox->node_id, error)) {
        g_autoptr(GError) cause = NULL;
        if (nodes_are_remote() ? moves_perform(job, kind, &cause) : kind->perform(job, &cause))
            return start_services(job, error);
        if (!rpc_error_is_broken(cause)) {
            g_propagate_error(error, g_steal_pointer(&cause));
            return false;
        }
        add_event(job, "requeued", cause->message, NULL);
        g_usleep(nodes_are_remote() ? REMOTE_RETRY_PAUSE : RETRY_PAUSE);
    }
    return false;
}

static const char *reason_for(const Job *job)
{
    const OperationParams *params = &job->operation->params;
    bool was_running = job->sandbox->settled == STATE_RUNNING;
    if (params->is_move && was_running && job->status->state == STATE_SUSPENDED)
        return REASON_HOST_SHUTDOWN;
    /* What was not running before is no more to be woken by use than it was. */
    if (params->reason && (was_running || !g_str_equal(params->reason, REASON_MEMORY_PRESSURE)))
        return params->reason;
    /* A client's suspend is final, whatever the worker's reason for an earlier one was. */
    return job->operation->verb == VERB_SUSPEND && !params->is_move ? NULL : job->status->reason;
}

static bool settle(Job *job, bool has_succeeded, GError **error)
{
    SandboxStatus status = job->status ? *job->status : (SandboxStatus){0};
    if (job->status)
        status.reason = reason_for(job);
    if (job->operation->verb == (has_succeeded ? VERB_DELETE : VERB_CREATE))
        status.state = STATE_DELETED;
    json_object_set_new(job->result, "state",
                        json_string(state_name(status.state ?: job->sandbox->settled)));
    if (status.state == STATE_DELETED && !credential_delete_of_sandbox(job->sandbox->id, error))
        return false;
    return !status.state || sandbox_settle(job->sandbox, &status, error);
}

static json_t *phases_of(const Job *job)
{
    const Operation *operation = job->operation;
    json_t *phases = json_pack("{s:I, s:I}", "queued",
                               (json_int_t)(operation->started_at - operation->created_at),
                               "performed", (json_int_t)(clock_now() - operation->started_at));
    const char *name = NULL;
    json_t *time = NULL;
    json_object_foreach (job->status ? job->status->phases : NULL, name, time) {
        g_autofree char *key = g_strconcat("worker.", name, NULL);
        json_object_set(phases, key, time);
    }
    return phases;
}

/* After a power cut a create runs again and finds its sandbox, and a delete finds none. So one
 * fsync is enough for each, if the request had it. An idle policy's has not. */
static StoreDurability durability_of_success(const Operation *operation)
{
    bool is_repeatable = operation->verb == VERB_CREATE || operation->verb == VERB_DELETE;
    return is_repeatable && !operation->params.reason ? STORE_LAZY : STORE_DURABLE;
}

static bool record(Job *job, const GError *failure, bool is_canceled, GError **error)
{
    Operation *operation = job->operation;
    const JobKind *kind = kinds[operation->verb];
    auto_json json_t *phases = phases_of(job);
    g_autoptr(Transaction) transaction =
        store_begin_in(operation->organization_id,
                       failure ? STORE_DURABLE : durability_of_success(operation), error);
    g_clear_pointer(&job->sandbox, sandbox_free);
    job->sandbox = transaction ? sandbox_lock(operation->sandbox_id, error) : NULL;
    if (!job->sandbox || !settle(job, !failure, error) || !moves_record(job, error) ||
        (kind->record && !kind->record(job, !failure, error)))
        return false;
    if (operation->snapshot_id)
        store_notify(TOPIC_SNAPSHOTS, "");
    OperationOutcome outcome = {failure ? NULL : job->result, failure, is_canceled, phases};
    return operation_complete(operation, &outcome, error) && store_commit(transaction, error);
}

bool job_run(Operation *operation, GError **error)
{
    Verb verb = operation->verb;
    bool is_first_try = !operation->started_at;
    g_auto(Job) job = {
        .operation = operation,
        .sandbox = sandbox_load(operation->sandbox_id, error),
        .result = json_pack("{s:s, s:s, s:s?, s:n}", "type", "sandbox", "sandbox_id",
                            operation->sandbox_id, "action",
                            verb == VERB_CREATE || verb == VERB_UPDATE ? NULL : verb_name(verb),
                            "controller_response"),
    };
    crash_point("operation-accepted");
    if (!job.sandbox || !add_event(&job, "claimed", NULL, error))
        return false;
    crash_point("operation-claimed");

    g_autoptr(GError) failure = NULL;
    bool is_canceled = is_first_try && !idle_confirm(operation, &failure);
    if (!is_canceled && !perform(&job, &failure))
        log_info("%s: cannot %s: %s", operation->sandbox_id, verb_name(verb), failure->message);
    crash_point("operation-performed");
    if (!record(&job, failure, is_canceled, error))
        return false;
    crash_point("operation-recorded");
    return true;
}
