#include "gateway/secret/lease.h"

#include <string.h>

#define LEASE_MAX_MS 30000

/* A lease that is held. It is dropped at its expiry, so a silent api stops the secret. From half
 * its term on it is renewed, if it has been used within one term: steady requests never wait. */
typedef struct {
    Task task;
    char *key;
    json_t *question;
    Lease *lease;
    int64_t term, used_at;
    Deadline renew_at;
    LeaseQuery renewal;
} Holding;

/* Of Holding. The policy chooses the keys, so there are few. */
static GHashTable *holdings;

static void wipe_lease(void *data)
{
    Lease *lease = data;
    explicit_bzero(lease->value, strlen(lease->value));
    g_free(lease->value);
    g_free(lease->credential_id);
}

void lease_unref(Lease *lease)
{
    if (lease)
        g_rc_box_release_full(lease, wipe_lease);
}

static void holding_free(void *data)
{
    Holding *holding = data;
    call_free(holding->renewal.call);
    task_clear(&holding->task);
    lease_unref(holding->lease);
    json_decref(holding->question);
    g_free(holding->key);
    g_free(holding);
}

void leases_drop_all(void)
{
    if (holdings)
        g_hash_table_remove_all(holdings);
}

/* Takes `question`. */
static void start_query(LeaseQuery *query, Task *task, json_t *question)
{
    query->asked_at = g_get_monotonic_time();
    query->call = uplink_call(task, DIALER_LEASE, question);
}

static Lease *finish_query(LeaseQuery *query, bool is_check, GError **error)
{
    auto_json json_t *result = call_finish(&query->call, NULL, error);
    const char *value = json_get_string(result, "value");
    if (!result)
        return NULL;
    if (!value || !(is_check || credential_value_is_valid(value))) {
        error_set(error, ERROR_FORBIDDEN, "the credential's value is not fit for a header");
        return NULL;
    }
    Lease *lease = g_rc_box_new(Lease);
    /* The lease runs from the question, so a slow answer does not stretch it. */
    int64_t term = MILLISECONDS(CLAMP(json_get_int(result, "lease_ms"), 0, LEASE_MAX_MS));
    *lease = (Lease){g_strdup(json_get_string(result, "credential_reference_id")), g_strdup(value),
                     query->asked_at + term};
    return lease;
}

/* Takes `lease`. An answer that has been overtaken does not replace a later one. */
static void hold(Holding *holding, Lease *lease, int64_t asked_at)
{
    if (holding->lease && holding->lease->expiry - holding->term > asked_at) {
        lease_unref(lease);
        return;
    }
    lease_unref(holding->lease);
    holding->lease = lease;
    holding->term = lease->expiry - asked_at;
    holding->renew_at = asked_at + holding->term / 2;
    task_wake(&holding->task);
}

/* False once the lease is over. A renewal that fails is not tried again. */
static bool tend(Holding *holding)
{
    LeaseQuery *renewal = &holding->renewal;
    if (renewal->call && !call_is_pending(renewal->call)) {
        g_autoptr(GError) error = NULL;
        Lease *lease = finish_query(renewal, json_get_bool(holding->question, "is_check"), &error);
        if (lease)
            hold(holding, lease, renewal->asked_at);
        else if (error_is(error, ERROR_NOT_FOUND) || error_is(error, ERROR_FORBIDDEN))
            return false;
    }
    if (task_is_past(&holding->task, holding->lease->expiry))
        return false;
    if (!renewal->call && task_is_past(&holding->task, holding->renew_at) &&
        g_get_monotonic_time() < holding->used_at + holding->term) {
        holding->renew_at = DEADLINE_NEVER;
        start_query(renewal, &holding->task, json_deep_copy(holding->question));
    }
    return true;
}

static void run_holding(void *data)
{
    Holding *holding = data;
    if (!tend(holding))
        g_hash_table_remove(holdings, holding->key);
}

static json_t *question_for(const LeaseWish *wish)
{
    return json_pack("{s:s, s:s, s:b}", "host", wish->host,
                     value_part_member(wish->credential.kind), wish->credential.text, "is_check",
                     wish->is_check);
}

static Holding *add_holding(const char *key, const LeaseWish *wish)
{
    Holding *holding = g_new(Holding, 1);
    *holding = (Holding){{run_holding, holding}, g_strdup(key), question_for(wish)};
    g_hash_table_insert(holdings, holding->key, holding);
    return holding;
}

Progress lease_get(LeaseQuery *query, Task *task, const LeaseWish *wish, Lease **ret_lease,
                   GError **error)
{
    if (!holdings)
        holdings = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, holding_free);
    g_autofree char *key = g_strdup_printf("%d %s %d %s", wish->is_check, wish->host,
                                           wish->credential.kind, wish->credential.text);
    Holding *holding = g_hash_table_lookup(holdings, key);
    int64_t now = g_get_monotonic_time();
    if (!query->call && holding && now < holding->lease->expiry) {
        holding->used_at = now;
        if (now >= holding->renew_at)
            task_wake(&holding->task);
        *ret_lease = g_rc_box_acquire(holding->lease);
        return PROGRESS_DONE;
    }
    if (!query->call)
        start_query(query, task, question_for(wish));
    if (call_is_pending(query->call))
        return PROGRESS_WAITING;
    *ret_lease = finish_query(query, wish->is_check, error);
    if (!*ret_lease)
        return PROGRESS_FAILED;
    holding = holding ? holding : add_holding(key, wish);
    holding->used_at = query->asked_at;
    hold(holding, g_rc_box_acquire(*ret_lease), query->asked_at);
    return PROGRESS_DONE;
}
