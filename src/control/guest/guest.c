/* Getting a connection. connection.c has it from there on. */
#include "control/guest/guest.h"

#include "control/node/node.h"
#include "control/operation/lifecycle.h"

#define OPEN_TIMEOUT MINUTES(10)
#define DISAGREEMENT_TIMEOUT SECONDS(10)
#define DISAGREEMENT_PAUSE MILLISECONDS(20)

static _Thread_local const char *assumed_running;

void guest_assume_running(const char *sandbox_id)
{
    assumed_running = sandbox_id;
}

static bool may_wake(const Sandbox *sandbox, GuestUse use)
{
    SandboxState destination = state_destination(sandbox->state);
    if (use == GUEST_USE_PROBE || (destination != STATE_PAUSED && destination != STATE_SUSPENDED))
        return false;
    if (sandbox_is_set_aside(sandbox))
        return true;
    const IdlePolicy *policy = sandbox->spec.idle_policy;
    return policy->wakes_on_access || (policy->wakes_on_command && use == GUEST_USE_COMMAND);
}

static bool is_evicting(const Sandbox *sandbox, GuestUse use)
{
    if (sandbox->state != STATE_SUSPENDING || sandbox->settled != STATE_RUNNING ||
        use == GUEST_USE_PROBE)
        return false;
    g_autoptr(GPtrArray) pending = operation_list_pending(sandbox->id, NULL);
    if (!pending || pending->len == 0)
        return false;
    const Operation *last = pending->pdata[pending->len - 1];
    return last->params.is_move ||
           (pending->len == 1 && g_strcmp0(last->params.reason, REASON_MEMORY_PRESSURE) == 0);
}

/* *ret_wake stays NULL if none is needed. */
static bool admit(const Sandbox *sandbox, GuestUse use, Operation **ret_wake, GError **error)
{
    if (sandbox->state == STATE_DELETED)
        return fail(error, ERROR_NOT_FOUND, "no such sandbox");
    if (state_destination(sandbox->state) == STATE_RUNNING)
        return true;
    if (!may_wake(sandbox, use) && !is_evicting(sandbox, use))
        return sandbox_fail_not_running(sandbox, error);
    *ret_wake = lifecycle_act(sandbox, VERB_WAKE, error);
    return *ret_wake != NULL;
}

bool guest_admit(const Sandbox *sandbox, GuestUse use, GError **error)
{
    g_autoptr(Operation) wake = NULL;
    return admit(sandbox, use, &wake, error);
}

/* Waits for the operation that is to make the sandbox run, and fails as that does. */
static bool await_change(const Sandbox *sandbox, GuestUse use, Deadline deadline, GError **error)
{
    g_autoptr(Operation) wake = NULL;
    if (!admit(sandbox, use, &wake, error))
        return false;
    if (wake)
        return operation_wait_success(wake->id, deadline, error);
    g_autoptr(GPtrArray) pending = operation_list_pending(sandbox->id, error);
    if (!pending || pending->len == 0)
        return pending != NULL;
    const Operation *first = pending->pdata[0];
    bool is_the_one = state_during(first->verb, sandbox->settled) == sandbox->state;
    return !is_the_one || operation_wait_success(first->id, deadline, error);
}

static Sandbox *await_running(const char *sandbox_id, GuestUse use, GError **error)
{
    for (Deadline deadline = deadline_in(OPEN_TIMEOUT);;) {
        g_autoptr(Sandbox) sandbox = sandbox_load(sandbox_id, error);
        if (!sandbox || sandbox->state == STATE_RUNNING ||
            g_strcmp0(assumed_running, sandbox_id) == 0)
            return g_steal_pointer(&sandbox);
        if (!await_change(sandbox, use, deadline, error))
            return NULL;
    }
}

static bool dial(const Sandbox *sandbox, Guest *guest, GError **error)
{
    int fd = -1;
    auto_json json_t *params = sandbox_call_encode(&(SandboxCall){sandbox->id});
    RpcRequest request = {WORKER_SANDBOX_DIAL, params, deadline_in(OPEN_TIMEOUT), .ret_fd = &fd};
    auto_json json_t *reply = node_request(sandbox->node_id, &request, error);
    if (reply)
        connection_attach(guest, fd, json_get_int(reply, "epoch"));
    return reply != NULL;
}

Guest *guest_open(const char *sandbox_id, GuestUse use, GError **error)
{
    g_autoptr(Guest) guest = connection_begin(sandbox_id, use);
    for (Deadline patience = DEADLINE_NEVER;; g_usleep(DISAGREEMENT_PAUSE)) {
        g_autoptr(Sandbox) sandbox = await_running(sandbox_id, use, error);
        g_autoptr(GError) cause = NULL;
        if (!sandbox)
            return NULL;
        if (dial(sandbox, guest, &cause))
            return g_steal_pointer(&guest);
        /* The worker is restarting, or knows of a change that the store is about to hear of. */
        patience = MIN(patience, deadline_in(DISAGREEMENT_TIMEOUT));
        bool will_pass = rpc_error_is_broken(cause) || error_is(cause, ERROR_CONFLICT) ||
                         error_is(cause, ERROR_NOT_FOUND);
        if (!will_pass || deadline_poll_ms(patience) == 0) {
            g_propagate_error(error, g_steal_pointer(&cause));
            return NULL;
        }
    }
}
