#include "gateway/secret/lease.h"

#include <string.h>

#define LEASE_MAX_MS 30000

/* The policy chooses the keys, so there are few. */
static GHashTable *leases;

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

static gboolean has_expired(G_GNUC_UNUSED void *key, void *lease, G_GNUC_UNUSED void *unused)
{
    return ((const Lease *)lease)->expiry <= g_get_monotonic_time();
}

static void drop_expired(void *task)
{
    g_hash_table_foreach_remove(leases, has_expired, NULL);
    if (g_hash_table_size(leases) > 0)
        task_wake_by(task, deadline_in(SECONDS(1)));
}

void leases_drop_all(void)
{
    if (leases)
        g_hash_table_remove_all(leases);
}

static Lease *finish_query(LeaseQuery *query, GError **error)
{
    auto_json json_t *result = call_finish(&query->call, NULL, error);
    const char *value = json_get_string(result, "value");
    if (!result)
        return NULL;
    if (!value || !credential_value_is_valid(value)) {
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

Progress lease_get(LeaseQuery *query, Task *task, const ValuePart *credential, const char *host,
                   Lease **ret_lease, GError **error)
{
    static Task expiry = {drop_expired, &expiry};
    if (!leases)
        leases =
            g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)lease_unref);
    const char *member = value_part_member(credential->kind);
    g_autofree char *key = g_strjoin(" ", host, member, credential->text, NULL);
    Lease *lease = query->call ? NULL : g_hash_table_lookup(leases, key);
    if (!lease || has_expired(NULL, lease, NULL)) {
        if (!query->call) {
            query->asked_at = g_get_monotonic_time();
            query->call =
                uplink_call(task, DIALER_LEASE,
                            json_pack("{s:s, s:s}", "host", host, member, credential->text));
        }
        if (call_is_pending(query->call))
            return PROGRESS_WAITING;
        lease = finish_query(query, error);
        if (!lease)
            return PROGRESS_FAILED;
        g_hash_table_replace(leases, g_steal_pointer(&key), lease);
        task_wake_by(&expiry, deadline_in(SECONDS(1)));
    }
    *ret_lease = g_rc_box_acquire(lease);
    return PROGRESS_DONE;
}
