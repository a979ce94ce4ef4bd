#include "control/egress/lease.h"

#include "control/egress/credential.h"
#include "control/egress/network.h"
#include "control/seal/seal.h"
#include "store/store.h"

#define LEASE_MS 2000

/* The dialer has checked this too, but a worker is trusted only with what its sandboxes use. */
static bool check_policy(const Sandbox *sandbox, const ValuePart *credential, const char *host,
                         GError **error)
{
    g_autoptr(NetworkPolicy) policy = network_policy_of(sandbox, error);
    for (guint i = 0; policy && i < policy->credential_rules->len; i++) {
        const CredentialRule *rule = policy->credential_rules->pdata[i];
        if (g_str_equal(rule->host, host) && credential_rule_uses(rule, credential))
            return true;
    }
    return policy && fail(error, ERROR_FORBIDDEN, "the policy has no rule for this credential");
}

/* For a name, the narrowest scope wins. */
static json_t *find_credential(const Sandbox *sandbox, const ValuePart *credential, GError **error)
{
    bool is_name = credential->kind == VALUE_PART_CREDENTIAL_NAME;
    g_autofree char *noun = g_strdup_printf("credential: `%s`", credential->text);
    return store_find(
        noun,
        SQL("SELECT id, owner_id, value_sealed, rate_requests, rate_period"
            " FROM credentials WHERE owner_id IN ($1, $2, $3)"
            " AND (name = $4 OR id = $5) AND (owner_id = $1 OR NOT EXISTS"
            " (SELECT 1 FROM narrowed_names WHERE sandbox_id = $1 AND name = $4))"
            " ORDER BY CASE owner_id WHEN $1 THEN 0 WHEN $2 THEN 1 ELSE 2 END LIMIT 1",
            SQL_TEXT(sandbox->id), SQL_TEXT(sandbox->user_id), SQL_TEXT(sandbox->organization_id),
            SQL_TEXT(is_name ? credential->text : NULL),
            SQL_TEXT(is_name ? NULL : credential->text)),
        error);
}

static bool fail_over_limit(int64_t wait, GError **error)
{
    g_autofree char *seconds = g_strdup_printf("%" PRId64, (wait + SECONDS(1) - 1) / SECONDS(1));
    error_set(error, ERROR_RATE_LIMITED, "the credential is over its rate limit");
    error_add_detail(error, "retry_after", seconds);
    return false;
}

/* A use may take the slot of the one `rate_requests` before it once that is a period old. So the
 * limit holds for every stretch of time, not only for fixed windows. */
static bool count_use(const char *id, int64_t period, GError **error)
{
    g_autoptr(Transaction) transaction = store_begin(STORE_LAZY, error);
    if (!transaction)
        return false;
    auto_json json_t *ring =
        store_find("credential",
                   SQL("UPDATE credentials SET use_count = use_count + 1"
                       " WHERE id = $1 RETURNING use_count % rate_requests AS slot",
                       SQL_TEXT(id)),
                   error);
    int64_t slot = json_get_int(ring, "slot");
    auto_json json_t *earlier = ring ? store_row(SQL("SELECT used_at FROM credential_uses"
                                                     " WHERE credential_id = $1 AND slot = $2",
                                                     SQL_TEXT(id), SQL_INT(slot)),
                                                 error)
                                     : NULL;
    if (!earlier)
        return false;
    int64_t now = clock_now();
    int64_t wait = json_get_int(earlier, "used_at") + period - now;
    if (json_object_size(earlier) > 0 && wait > 0)
        return fail_over_limit(wait, error);
    return store_run(SQL("INSERT INTO credential_uses (credential_id, slot, used_at)"
                         " VALUES ($1, $2, $3)"
                         " ON CONFLICT (credential_id, slot) DO UPDATE SET used_at = $3",
                         SQL_TEXT(id), SQL_INT(slot), SQL_INT(now)),
                     error) &&
           store_commit(transaction, error);
}

json_t *lease_grant(const Sandbox *sandbox, const ValuePart *credential, const char *host,
                    GError **error)
{
    auto_json json_t *row = check_policy(sandbox, credential, host, error)
                                ? find_credential(sandbox, credential, error)
                                : NULL;
    const char *id = json_get_string(row, "id");
    auto_json json_t *secret =
        row ? unseal_json(json_get_string(row, "value_sealed"), id, error) : NULL;
    if (!secret)
        return NULL;
    if (!json_equal(json_object_get(secret, "owner_id"), json_object_get(row, "owner_id")) ||
        !credential_hosts_cover(json_object_get(secret, "allowed_hosts"), host)) {
        error_set(error, ERROR_FORBIDDEN, "the credential `%s` is not bound to %s",
                  credential->text, host);
        return NULL;
    }
    bool is_limited = json_get_int(row, "rate_requests") > 0;
    if (is_limited && !count_use(id, json_get_int(row, "rate_period"), error))
        return NULL;
    return json_pack("{s:s, s:O, s:i}", "credential_reference_id", id, "value",
                     json_object_get(secret, "value"), "lease_ms", is_limited ? 0 : LEASE_MS);
}
