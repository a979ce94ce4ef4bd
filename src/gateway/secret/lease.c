#include "gateway/secret/lease.h"

#include "base/cleanup.h"
#include "gateway/net/chores.h"
#include "gateway/net/uplink.h"

#include <string.h>

#define LEASE_MAX_MS 30000

static GMutex lock;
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
        g_atomic_rc_box_release_full(lease, wipe_lease);
}

static Lease *find_lease(const char *key)
{
    SCOPE_LOCK(&lock);
    Lease *lease = leases ? g_hash_table_lookup(leases, key) : NULL;
    return lease && lease->expiry > g_get_monotonic_time() ? g_atomic_rc_box_acquire(lease) : NULL;
}

static Lease *fetch_lease(const ValuePart *credential, const char *host, GError **error)
{
    /* The lease runs from the question, so a slow answer does not stretch it. */
    int64_t start = g_get_monotonic_time();
    json_t *params = json_pack("{s:s, s:s}", "host", host, value_part_member(credential->kind),
                               credential->text);
    auto_json json_t *result = uplink_call(DIALER_LEASE, params, NULL, error);
    const char *value = json_get_string(result, "value");
    if (!result)
        return NULL;
    if (!value || !credential_value_is_valid(value)) {
        error_set(error, ERROR_FORBIDDEN, "the credential's value is not fit for a header");
        return NULL;
    }
    Lease *lease = g_atomic_rc_box_new(Lease);
    *lease =
        (Lease){g_strdup(json_get_string(result, "credential_reference_id")), g_strdup(value),
                start + MILLISECONDS(CLAMP(json_get_int(result, "lease_ms"), 0, LEASE_MAX_MS))};
    return lease;
}

Lease *lease_get(const ValuePart *credential, const char *host, GError **error)
{
    g_autofree char *key =
        g_strjoin(" ", host, value_part_member(credential->kind), credential->text, NULL);
    Lease *lease = find_lease(key);
    if (lease || !(lease = fetch_lease(credential, host, error)))
        return lease;
    SCOPE_LOCK(&lock);
    if (!leases)
        leases =
            g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)lease_unref);
    g_hash_table_replace(leases, g_steal_pointer(&key), g_atomic_rc_box_acquire(lease));
    chores_request();
    return lease;
}

static gboolean ends_by(G_GNUC_UNUSED void *key, void *lease, void *time)
{
    return ((const Lease *)lease)->expiry <= *(const Deadline *)time;
}

bool leases_expire(Deadline time)
{
    SCOPE_LOCK(&lock);
    if (leases)
        g_hash_table_foreach_remove(leases, ends_by, &time);
    return leases && g_hash_table_size(leases) > 0;
}
