#include "gateway/http/consent.h"

#include "base/id.h"

/* Each takes one of the calls that the gateway may have open. */
#define MAX_WAITING 64
#define TICKET_SIZE 16
#define RETRY_PAUSE SECONDS(1)

static int waiting_count;

static Progress stop_waiting(Consent *consent, const char *reason, const char **ret_reason)
{
    waiting_count -= consent->task != NULL;
    consent->task = NULL;
    *ret_reason = reason;
    return progress_of(!reason);
}

static Progress take_answer(Consent *consent, const char **ret_reason)
{
    g_autoptr(GError) error = NULL;
    auto_json json_t *answer = call_finish(&consent->call, NULL, &error);
    const char *state = json_get_string(answer, "state");
    /* A request that a person can see waits through a restart of the daemon. */
    if (!state) {
        consent->next_try = deadline_in(RETRY_PAUSE);
        return consent->id && consent->next_try < consent->expiry && !error_is(error, ERROR_QUOTA)
                   ? PROGRESS_WAITING
                   : stop_waiting(consent, "approval_unavailable", ret_reason);
    }
    g_free(consent->id);
    consent->id = g_strdup(json_get_string(answer, "approval_id"));
    consent->expiry = deadline_in(MILLISECONDS(json_get_int(answer, "wait_ms")));
    if (g_str_equal(state, "pending"))
        return PROGRESS_WAITING;
    if (g_str_equal(state, "approved"))
        return stop_waiting(consent, NULL, ret_reason);
    return stop_waiting(consent,
                        g_str_equal(state, "rejected") ? "approval_rejected" : "approval_expired",
                        ret_reason);
}

Progress consent_await(Consent *consent, Task *task, const Need *need, const char **ret_reason)
{
    if (!consent->task && waiting_count == MAX_WAITING)
        return stop_waiting(consent, "approval_unavailable", ret_reason);
    waiting_count += !consent->task;
    consent->task = task;
    if (!consent->ticket)
        consent->ticket = random_hex(TICKET_SIZE);
    while (!call_is_pending(consent->call)) {
        Progress progress = consent->call ? take_answer(consent, ret_reason) : PROGRESS_WAITING;
        if (progress != PROGRESS_WAITING || !task_is_past(task, consent->next_try))
            return progress;
        json_t *params = need_to_json(need);
        json_object_update_new(params, json_pack("{s:s, s:s*}", "ticket", consent->ticket,
                                                 "approval_id", consent->id));
        consent->call = uplink_call(task, DIALER_ASK, params);
    }
    return PROGRESS_WAITING;
}

void consent_restart(Consent *consent)
{
    g_clear_pointer(&consent->call, call_free);
}

void consent_leave(Consent *consent, bool may_return)
{
    if (!consent->ticket)
        return;
    if (consent->task && consent->id)
        call_free(uplink_call(
            consent->task, DIALER_LEAVE,
            json_pack("{s:s, s:b}", "approval_id", consent->id, "may_return", may_return)));
    waiting_count -= consent->task != NULL;
    call_free(consent->call);
    g_free(consent->ticket);
    g_free(consent->id);
    *consent = (Consent){0};
}
