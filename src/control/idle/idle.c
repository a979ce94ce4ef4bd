#include "control/idle/idle.h"

#include "base/log.h"
#include "base/thread.h"
#include "control/guest/agent.h"
#include "control/guest/connection.h"
#include "control/guest/process.h"
#include "control/idle/uptime.h"
#include "control/sandbox/clocks.h"
#include "store/store.h"

#define REPLICA_LAG (3 * ACTIVITY_STORE_PERIOD) /* within which the others' activity is stored */
#define RETRY_AFTER MINUTES(1)                  /* if a look or its operation comes to nothing */
#define CHECKING_THREADS 8
#define CPU_SAMPLE_TIME MILLISECONDS(500)
#define BUSY_CPU_PERCENT 25
#define EVICTION_CANDIDATES 16

static int64_t evict_after_seconds = 60;

const Setting idle_settings[] = {
    {"evict-after-seconds", SETTING_INT, &evict_after_seconds,
     "How long a sandbox must be idle before a lack of memory may suspend it", 1, INT32_MAX},
    {0},
};

static const Verb verb_for_target[] = {
    [STATE_PAUSED] = VERB_PAUSE,
    [STATE_SUSPENDED] = VERB_SUSPEND,
    [STATE_STOPPED] = VERB_STOP,
    [STATE_DELETED] = VERB_DELETE,
};

/* When each of a sandbox's idle clocks started. */
typedef struct {
    int64_t since[IDLE_CLOCK_COUNT];
} Clocks;

static Clocks clocks_of(const Sandbox *sandbox, Activity recent)
{
    int64_t command = MAX(sandbox->activity.command_at, recent.command_at);
    int64_t access = MAX(sandbox->activity.access_at, recent.access_at);
    access = MAX(access, command);
    int64_t guest = MAX(sandbox->cpu_at, access);
    return (Clocks){
        {[IDLE_CLOCK_ACCESS] = access, [IDLE_CLOCK_COMMAND] = command, [IDLE_CLOCK_GUEST] = guest}};
}

static bool is_due(IdleStep step)
{
    return step.time <= clock_now();
}

int64_t idle_end_of_life(const Sandbox *sandbox)
{
    if (!sandbox->spec.ttl || sandbox->state == STATE_DELETED)
        return INT64_MAX;
    return sandbox->created_at + sandbox->spec.ttl + uptime_lost_since(sandbox->created_at);
}

/* The next step that use does not put off. */
static IdleStep fixed_step(const Sandbox *sandbox)
{
    IdleStep end = {idle_end_of_life(sandbox), STATE_DELETED};
    IdleStep expiry = expiry_step(sandbox);
    return is_due(end) || end.time < expiry.time ? end : expiry;
}

/* The step that is next for `reason`: the sandbox's own policy and expiry, or memory pressure. */
static IdleStep lagged_step(const char *reason, const Sandbox *sandbox, Activity recent,
                            int64_t lag)
{
    bool is_own = g_str_equal(reason, REASON_IDLE);
    IdlePolicy policy = is_own ? sandbox->idle_policy
                               : idle_policy_simple(SECONDS(evict_after_seconds), STATE_SUSPENDED);
    Clocks clocks = clocks_of(sandbox, recent);
    /* An outage brings no sandbox nearer to losing its memory or its disk. */
    for (IdleStage *stage = policy.stages; stage < policy.stages + policy.stage_count; stage++)
        if (stage->target >= STATE_STOPPED)
            stage->after += uptime_lost_since(clocks.since[stage->clock]);
    IdleStep step = idle_policy_step(&policy, sandbox->settled, clocks.since, clock_now());
    if (step.time != INT64_MAX)
        step.time += lag;
    IdleStep fixed = fixed_step(sandbox);
    return is_own && (is_due(fixed) || fixed.time < step.time) ? fixed : step;
}

static IdleStep step_for(const char *reason, const Sandbox *sandbox, Activity recent)
{
    return lagged_step(reason, sandbox, recent, store_is_shared() ? REPLICA_LAG : 0);
}

IdleStep idle_next_step(const Sandbox *sandbox)
{
    return lagged_step(REASON_IDLE, sandbox, activity_unstored(sandbox->id), 0);
}

bool idle_confirm(const Operation *operation, GError **error)
{
    const char *reason = operation->params.reason;
    if (!reason)
        return true;
    Activity recent = activity_unstored(operation->sandbox_id);
    g_autoptr(Sandbox) sandbox = sandbox_load(operation->sandbox_id, error);
    if (!sandbox)
        return false;
    IdleStep step = step_for(reason, sandbox, recent);
    if (is_due(step) && step.target >= operation->params.target)
        return true;
    return clocks_schedule_check(sandbox->id, clock_now(), error) &&
           fail(error, ERROR_CONFLICT, "the sandbox is no longer idle");
}

/* By the guest's own count: on a crowded host, one that is busy may get little of the CPU. */
static bool uses_cpu(const Sandbox *sandbox)
{
    GuestMetrics before, after;
    if (!agent_metrics(sandbox->id, &before, NULL))
        return true;
    g_usleep(CPU_SAMPLE_TIME);
    if (!agent_metrics(sandbox->id, &after, NULL))
        return true;
    double busy = (double)(after.cpu_busy_ms - before.cpu_busy_ms);
    double idle = (double)(after.cpu_idle_ms - before.cpu_idle_ms);
    return busy * after.cpu_count * 100 >= (busy + idle) * BUSY_CPU_PERCENT;
}

static bool watches_cpu(const IdlePolicy *policy)
{
    for (size_t i = 0; i < policy->stage_count; i++)
        if (policy->stages[i].clock == IDLE_CLOCK_GUEST)
            return true;
    return false;
}

/* Stores what the guest has been doing unwatched. Whatever it says, it gains no more than the cap,
 * so one that does not answer can be taken to be busy. */
static bool probe(const Sandbox *sandbox, GError **error)
{
    int64_t command_at = 0;
    if (!process_last_activity(sandbox->id, &command_at, NULL))
        command_at = INT64_MAX;
    int64_t cap = sandbox->activity.command_started_at + activity_cap();
    command_at = MIN(command_at, cap);

    IdlePolicy policy = sandbox->idle_policy;
    int64_t cpu_at = 0;
    if (watches_cpu(&policy) && uses_cpu(sandbox))
        cpu_at = clocks_of(sandbox, (Activity){0}).since[IDLE_CLOCK_ACCESS] +
                 (policy.max_guest_extension ? policy.max_guest_extension : activity_cap());

    int64_t now = clock_now();
    return clocks_advance(sandbox->id, (Activity){.command_at = MIN(command_at, now)},
                          MIN(cpu_at, now), error);
}

static bool needs_probe(const Sandbox *sandbox, const char *reason, Activity recent)
{
    return sandbox->state == STATE_RUNNING && !is_due(fixed_step(sandbox)) &&
           is_due(step_for(reason, sandbox, recent));
}

/* Queues the step for `reason` if it is due; else *ret_operation stays NULL. */
static bool check(const char *sandbox_id, const char *reason, Operation **ret_operation,
                  GError **error)
{
    /* What falls due after this may not have been probed, or the probe's answer may be stale. */
    int64_t began_at = clock_now();
    Activity recent = activity_unstored(sandbox_id);
    g_autoptr(Sandbox) seen = sandbox_load(sandbox_id, error);
    if (!seen || (needs_probe(seen, reason, recent) && !probe(seen, error)))
        return false;
    g_autoptr(Transaction) transaction = store_begin_in(seen->organization_id, STORE_LAZY, error);
    g_autoptr(Sandbox) sandbox = transaction ? sandbox_lock(sandbox_id, error) : NULL;
    if (!sandbox)
        return false;
    IdleStep step = step_for(reason, sandbox, activity_unstored(sandbox_id));
    bool is_own_policy = g_str_equal(reason, REASON_IDLE);
    /* A queue that is never empty must not put the end of its life off. */
    bool joins_queue = is_own_policy && idle_end_of_life(sandbox) <= began_at &&
                       sandbox->pending_verb != VERB_DELETE;
    if (step.time > began_at || (sandbox->pending_verb && !joins_queue))
        return !is_own_policy || (clocks_schedule_check(sandbox_id, step.time, error) &&
                                  store_commit(transaction, error));
    g_autoptr(Operation) operation =
        operation_enqueue(sandbox_id, verb_for_target[step.target],
                          &(OperationParams){.reason = reason, .target = step.target}, NULL, error);
    if (!operation || !store_commit(transaction, error))
        return false;
    *ret_operation = g_steal_pointer(&operation);
    return true;
}

static void *check_own_policy(void *data)
{
    g_autofree char *sandbox_id = data;
    g_autoptr(GError) error = NULL;
    g_autoptr(Operation) operation = NULL;
    if (!check(sandbox_id, REASON_IDLE, &operation, &error))
        log_warning("%s: cannot apply its idle policy: %s", sandbox_id, error->message);
    return NULL;
}

/* A check that asks a guest gets a thread of its own, so that silent guests hold up no other. */
static void start_check(void *sandbox_id, G_GNUC_UNUSED void *pool_data)
{
    Activity recent = activity_unstored(sandbox_id);
    g_autoptr(Sandbox) sandbox = sandbox_load(sandbox_id, NULL);
    if (!sandbox || !needs_probe(sandbox, REASON_IDLE, recent) ||
        !thread_start("idle-probe", check_own_policy, sandbox_id, NULL))
        check_own_policy(sandbox_id);
}

static bool start_due_checks(GThreadPool *checks, GError **error)
{
    g_autoptr(Transaction) transaction = store_begin(STORE_LAZY, error);
    auto_json json_t *due =
        transaction ? clocks_claim_checks(clock_now() + RETRY_AFTER, error) : NULL;
    if (!due || !store_commit(transaction, error))
        return false;
    for (size_t i = 0; i < json_array_size(due); i++)
        g_thread_pool_push(checks, g_strdup(json_get_string(json_array_get(due, i), "id")), NULL);
    return true;
}

/* After an outage, what the other replicas have seen meanwhile must reach the store first. */
static void *tick_forever(void *checks)
{
    for (Deadline next_checks = 0;; g_usleep(ACTIVITY_STORE_PERIOD)) {
        g_autoptr(GError) error = NULL;
        if (uptime_beat(&error) && activity_store(&error) &&
            (deadline_poll_ms(next_checks) > 0 || start_due_checks(checks, &error)))
            continue;
        log_warning("cannot apply idle policies: %s", error->message);
        next_checks = deadline_in(REPLICA_LAG);
    }
    return NULL;
}

bool idle_start(GError **error)
{
    return thread_start("idle", tick_forever,
                        g_thread_pool_new(start_check, NULL, CHECKING_THREADS, FALSE, NULL), error);
}

Sandbox *idle_set_timeout(const char *sandbox_id, int64_t timeout, GError **error)
{
    g_autoptr(Transaction) transaction = store_begin(STORE_DURABLE, error);
    g_autoptr(Sandbox) before = transaction ? sandbox_lock(sandbox_id, error) : NULL;
    if (!before)
        return NULL;
    if (!idle_policy_is_simple(&before->idle_policy)) {
        error_set(error, ERROR_PRECONDITION,
                  "the sandbox's idle policy is not a single stage that suspends or deletes; "
                  "change its `auto_lifecycle` instead");
        return NULL;
    }
    before->idle_policy.stages[0].after = timeout;
    if (!sandbox_update(sandbox_id, &before->spec, error) ||
        !clocks_advance(sandbox_id, (Activity){.access_at = clock_now()}, 0, error))
        return NULL;
    g_autoptr(Sandbox) after = sandbox_load(sandbox_id, error);
    return after && store_commit(transaction, error) ? g_steal_pointer(&after) : NULL;
}

static bool evict_one(const char *node_id, GError **error)
{
    auto_json json_t *candidates =
        store_rows(SQL("SELECT id FROM sandboxes WHERE deleted_at IS NULL AND node_id = $1"
                       " AND state IN ('running', 'paused') AND access_at < $2 AND command_at < $2"
                       " ORDER BY access_at LIMIT $3",
                       SQL_TEXT(node_id), SQL_INT(clock_now() - SECONDS(evict_after_seconds)),
                       SQL_INT(EVICTION_CANDIDATES)),
                   error);
    for (size_t i = 0; i < json_array_size(candidates); i++) {
        g_autoptr(Operation) suspend = NULL;
        if (!check(json_get_string(json_array_get(candidates, i), "id"), REASON_MEMORY_PRESSURE,
                   &suspend, error))
            return false;
        if (suspend && operation_wait_success(suspend->id, DEADLINE_NEVER, NULL))
            return true;
    }
    return candidates != NULL;
}

static int is_evicting;

static void *evict(void *node_id)
{
    g_autoptr(GError) error = NULL;
    if (!evict_one(node_id, &error))
        log_warning("cannot suspend an idle sandbox: %s", error->message);
    g_atomic_int_set(&is_evicting, false);
    return NULL;
}

void idle_relieve_memory(const char *node_id)
{
    if (g_atomic_int_compare_and_exchange(&is_evicting, false, true) &&
        !thread_start("evict", evict, (void *)g_intern_string(node_id), NULL))
        g_atomic_int_set(&is_evicting, false);
}
