#include "gateway/dialer/approvals.h"

#include "base/cleanup.h"
#include "gateway/dialer/api_link.h"
#include "rpc/egress_methods.h"

/* Well within a gateway's patience for one call. */
#define TURN SECONDS(20)
/* For the approved request to connect and get its secrets, and to try once more. */
#define GRANT_TIME SECONDS(90)

typedef struct {
    const char *sandbox_id;
    GCond woken;
    bool is_woken;
} Waiter;

static GMutex lock;
static GSList *waiters;
static GHashTable *grants; /* from grant_key to a Deadline */

static char *grant_key(const CallingGateway *caller, const char *host, int port)
{
    return g_strdup_printf("%s %s %d", caller->sandbox_id, host, port);
}

static gboolean has_ended(G_GNUC_UNUSED void *key, void *deadline, G_GNUC_UNUSED void *data)
{
    return deadline_poll_ms(*(Deadline *)deadline) == 0;
}

static void grant(const CallingGateway *caller, const Need *need)
{
    Deadline deadline = deadline_in(GRANT_TIME);
    SCOPE_LOCK(&lock);
    if (!grants)
        grants = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    g_hash_table_foreach_remove(grants, has_ended, NULL);
    g_hash_table_replace(grants, grant_key(caller, need->host, need->port),
                         g_memdup2(&deadline, sizeof deadline));
}

Verdict approvals_judge(const CallingGateway *caller, const EgressRoute *route)
{
    Verdict verdict = verdict_for_route(&caller->rules, route);
    if (!verdict.needs_approval)
        return verdict;
    g_autofree char *key = grant_key(caller, route->name, route->port);
    SCOPE_LOCK(&lock);
    Deadline *deadline = grants ? g_hash_table_lookup(grants, key) : NULL;
    if (!deadline || has_ended(key, deadline, NULL))
        return (Verdict){.rule = "default_action:ask", .reason = "not_allowed"};
    return verdict;
}

void approvals_wake(const char *sandbox_id)
{
    SCOPE_LOCK(&lock);
    for (const GSList *link = waiters; link; link = link->next) {
        Waiter *waiter = link->data;
        if (g_strcmp0(waiter->sandbox_id, sandbox_id) == 0) {
            waiter->is_woken = true;
            g_cond_signal(&waiter->woken);
        }
    }
}

static void begin_wait(Waiter *waiter)
{
    g_cond_init(&waiter->woken);
    SCOPE_LOCK(&lock);
    waiters = g_slist_prepend(waiters, waiter);
}

static void end_wait(Waiter *waiter, Deadline deadline)
{
    SCOPE_LOCK(&lock);
    while (!waiter->is_woken && g_cond_wait_until(&waiter->woken, &lock, deadline))
        ;
    waiters = g_slist_remove(waiters, waiter);
    g_cond_clear(&waiter->woken);
}

json_t *approvals_ask(const CallingGateway *caller, const Need *need, const char *approval_id,
                      const char *ticket, GError **error)
{
    json_t *params = need_to_json(need);
    json_object_update_new(params, json_pack("{s:s, s:s*, s:s}", "sandbox_id", caller->sandbox_id,
                                             "approval_id", approval_id, "ticket", ticket));
    /* Before the call, so that no answer falls between it and the wait. */
    Waiter waiter = {caller->sandbox_id};
    begin_wait(&waiter);
    json_t *result = api_link_call(caller->api_turn, API_APPROVAL_ASK, params, error);
    const char *state = json_get_string(result, "state");
    bool waits = g_strcmp0(state, "pending") == 0 &&
                 g_strcmp0(json_get_string(result, "approval_id"), approval_id) == 0;
    end_wait(&waiter,
             deadline_in(waits ? MIN(TURN, MILLISECONDS(json_get_int(result, "wait_ms"))) : 0));
    if (g_strcmp0(state, "approved") == 0)
        grant(caller, need);
    return result;
}

json_t *approvals_leave(const CallingGateway *caller, const char *approval_id, bool may_return,
                        GError **error)
{
    json_t *result = api_link_call(caller->api_turn, API_APPROVAL_LEAVE,
                                   json_pack("{s:s, s:s, s:b}", "sandbox_id", caller->sandbox_id,
                                             "approval_id", approval_id, "may_return", may_return),
                                   error);
    approvals_wake(caller->sandbox_id);
    return result;
}
