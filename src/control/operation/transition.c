/* The operations that only move a sandbox from one state to another. */
#include "control/node/node.h"
#include "control/operation/job.h"
#include "control/operation/lifecycle.h"
#include "control/operation/moves.h"
#include "control/tenancy/quota.h"
#include "store/store.h"

static const char *const methods[] = {
    [VERB_PAUSE] = WORKER_SANDBOX_PAUSE,  [VERB_SUSPEND] = WORKER_SANDBOX_SUSPEND,
    [VERB_WAKE] = WORKER_SANDBOX_WAKE,    [VERB_RESUME] = WORKER_SANDBOX_WAKE,
    [VERB_RESTORE] = WORKER_SANDBOX_WAKE, [VERB_START] = WORKER_SANDBOX_START,
    [VERB_STOP] = WORKER_SANDBOX_STOP,    [VERB_KILL] = WORKER_SANDBOX_KILL,
};

/* Many requests may reach a sleeping sandbox at once, and one wake serves them all. */
static Operation *join_or_enqueue_wake(const char *sandbox_id, Verb verb, GError **error)
{
    g_autoptr(Transaction) transaction = store_begin(STORE_DURABLE, error);
    g_autoptr(Sandbox) locked = transaction ? sandbox_lock(sandbox_id, error) : NULL;
    g_autoptr(GPtrArray) pending = locked ? operation_list_pending(sandbox_id, error) : NULL;
    if (!pending)
        return NULL;
    const Operation *last = pending->len > 0 ? pending->pdata[pending->len - 1] : NULL;
    if (verb == VERB_WAKE && last && last->verb == VERB_WAKE)
        return g_ptr_array_steal_index(pending, pending->len - 1);
    g_autoptr(Operation) wake = operation_enqueue(sandbox_id, verb, NULL, NULL, error);
    return wake && quota_reserve(wake, (Shape){0}, error) && store_commit(transaction, error)
               ? g_steal_pointer(&wake)
               : NULL;
}

Operation *lifecycle_act(const Sandbox *sandbox, Verb verb, GError **error)
{
    g_assert(verb == VERB_DELETE || (verb >= VERB_PAUSE && verb <= VERB_KILL));
    if (verb_is_waking(verb))
        return join_or_enqueue_wake(sandbox->id, verb, error);
    return operation_enqueue(sandbox->id, verb, NULL, NULL, error);
}

static bool perform_transition(Job *job, GError **error)
{
    const Operation *operation = job->operation;
    if (verb_is_waking(operation->verb) && !operation->params.is_move &&
        job->sandbox->settled == STATE_SUSPENDED && !quota_check_excess(job->sandbox, error))
        return false;
    /* What was last stored of a lost sandbox may be only its disk. */
    return job_call(job, methods[moves_revives(job) ? VERB_START : job->operation->verb],
                    (SandboxCall){0}, error);
}

const JobKind transition_job = {perform_transition};

static bool perform_delete(Job *job, GError **error)
{
    g_autoptr(GError) cause = NULL;
    if (node_tell(job->sandbox->node_id, WORKER_SANDBOX_DELETE, &(SandboxCall){job->sandbox->id},
                  &cause) ||
        error_is(cause, ERROR_NOT_FOUND))
        return true;
    g_propagate_error(error, g_steal_pointer(&cause));
    return false;
}

const JobKind delete_job = {perform_delete};
