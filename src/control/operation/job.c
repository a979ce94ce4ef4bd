#include "control/operation/job.h"

#include "base/crash_point.h"
#include "base/log.h"
#include "control/idle/idle.h"
#include "control/node/node.h"
#include "control/operation/moves.h"
#include "control/sandbox/snapshot.h"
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
};

static void job_done(Job *job)
{
    sandbox_free(job->sandbox);
    json_decref(job->status);
    json_decref(job->result);
    json_decref(job->notes);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Job, job_done)

bool job_call(Job *job, const char *method, json_t *params, GError **error)
{
    if (!params)
        params = json_object();
    json_object_set_new(params, "sandbox_id", json_string(job->sandbox->id));
    replica_await_lease();
    json_t *status = node_call(job->sandbox->node_id, method, params, error);
    if (!status)
        return false;
    json_decref(job->status);
    job->status = status;
    return true;
}

static bool add_event(Job *job, const char *event, const char *message, GError **error)
{
    g_autoptr(Transaction) transaction = store_begin(STORE_LAZY, error);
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

static bool perform(Job *job, GError **error)
{
    const JobKind *kind = kinds[job->operation->verb];
    while (check_may_try(job, error) && await_node(job->sandbox->node_id, error)) {
        g_autoptr(GError) cause = NULL;
        if (nodes_are_remote() ? moves_perform(job, kind, &cause) : kind->perform(job, &cause))
            return true;
        if (!rpc_error_is_broken(cause)) {
            g_propagate_error(error, g_steal_pointer(&cause));
            return false;
        }
        add_event(job, "requeued", cause->message, NULL);
        g_usleep(nodes_are_remote() ? REMOTE_RETRY_PAUSE : RETRY_PAUSE);
    }
    return false;
}

static bool settle(Job *job, GError **error)
{
    SandboxState state = state_from_name(json_get_string(job->status, "state"));
    /* What was not running before is no more to be woken by use than it was. */
    const char *reason = json_get_string(job->operation->params, "reason");
    if (job->sandbox->settled != STATE_RUNNING && g_strcmp0(reason, REASON_MEMORY_PRESSURE) == 0)
        reason = NULL;
    if (moves_is_ours(job->operation) && job->sandbox->settled == STATE_RUNNING &&
        state == STATE_SUSPENDED)
        reason = REASON_HOST_SHUTDOWN;
    /* A client's suspend is final, whatever the worker's reason for an earlier one was. */
    if (job->operation->verb == VERB_SUSPEND && !reason && !moves_is_ours(job->operation))
        json_object_del(job->status, "reason");
    json_object_set_new(job->result, "state",
                        json_string(state_name(job->status ? state : job->sandbox->settled)));
    return !job->status || sandbox_settle(job->sandbox, state, job->status, reason, error);
}

static json_t *phases_of(const Job *job)
{
    const Operation *operation = job->operation;
    json_t *phases = json_pack("{s:I, s:I}", "queued",
                               (json_int_t)(operation->started_at - operation->created_at),
                               "performed", (json_int_t)(clock_now() - operation->started_at));
    const char *name = NULL;
    json_t *time = NULL;
    json_object_foreach (json_object_get(job->status, "phases"), name, time) {
        g_autofree char *key = g_strconcat("worker.", name, NULL);
        json_object_set(phases, key, time);
    }
    return phases;
}

static bool record(Job *job, const GError *failure, bool is_canceled, GError **error)
{
    Operation *operation = job->operation;
    const JobKind *kind = kinds[operation->verb];
    auto_json json_t *phases = phases_of(job);
    /* The request was durable, and a create that runs again after a power cut finds its sandbox. So
     * a create costs one fsync. */
    bool may_be_lazy = operation->verb == VERB_CREATE && !failure;
    g_autoptr(Transaction) transaction =
        store_begin(may_be_lazy ? STORE_LAZY : STORE_DURABLE, error);
    g_clear_pointer(&job->sandbox, sandbox_free);
    job->sandbox = transaction ? sandbox_lock(operation->sandbox_id, error) : NULL;
    if (!job->sandbox || !settle(job, error) || !moves_record(job, error) ||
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
        .notes = json_object(),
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
