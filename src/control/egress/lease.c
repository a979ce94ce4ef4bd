#include "control/egress/lease.h"

#include "control/egress/credential.h"
#include "control/egress/network.h"
#include "control/egress/own_rules.h"
#include "control/seal/seal.h"
#include "store/store.h"

#define LEASE_MS 2000

static bool sends(const CredentialRule *rule, const ValuePart *credential, const char *host)
{
    return g_str_equal(rule->host, host) && credential_rule_uses(rule, credential);
}

/* The dialer has checked this too, but a worker is trusted only with what its sandboxes use. */
static bool check_policy(const NetworkPolicy *policy, const ValuePart *credential, const char *host,
                         GError **error)
{
    for (guint i = 0; i < policy->credential_rules->len; i++)
        if (sends(policy->credential_rules->pdata[i], credential, host))
            return true;
    return fail(error, ERROR_FORBIDDEN, "the policy has no rule for this credential");
}

/* A gateway uses a lease for every rule of the host, so each of them must be the user's. */
static bool check_rules_are_own(const NetworkPolicy *policy, const NetworkPolicy *own,
                                const ValuePart *credential, const char *host, GError **error)
{
    for (guint i = 0; i < policy->credential_rules->len; i++) {
        const CredentialRule *rule = policy->credential_rules->pdata[i];
        if (sends(rule, credential, host) && !network_policy_has_credential_rule(own, rule))
            return fail(error, ERROR_FORBIDDEN,
                        "the credential `%s` is personal, and its owner did not set the rule `%s`; "
                        "the owner can remove that rule and add it again",
                        credential->text, rule->id);
    }
    return true;
}

/* A gateway gets a new policy before the store does, so colleagues' pending ones count too. */
static bool check_personal_use(const Sandbox *sandbox, const NetworkPolicy *policy,
                               const ValuePart *credential, const char *host, GError **error)
{
    g_autoptr(GPtrArray) policies = network_pending_by_others(sandbox, error);
    g_autoptr(NetworkPolicy) own = policies ? own_rules_load(sandbox->id, error) : NULL;
    for (guint i = 0; own && i < policies->len; i++)
        if (!check_rules_are_own(policies->pdata[i], own, credential, host, error))
            return false;
    return own && check_rules_are_own(policy, own, credential, host, error);
}

/* For a name, the narrowest scope wins. An id finds a fork's copy of that credential too. */
static json_t *find_credential(const Sandbox *sandbox, const ValuePart *credential, GError **error)
{
    bool is_name = credential->kind == VALUE_PART_CREDENTIAL_NAME;
    g_autofree char *noun = g_strdup_printf("credential: `%s`", credential->text);
    return store_find(
        noun,
        SQL("SELECT id, owner_id, value_sealed, rate_requests, rate_period"
            " FROM credentials c WHERE owner_id IN ($1, $2, $3)"
            " AND (name = $4 OR $5 IN (id, origin_id)) AND (owner_id = $1 OR NOT EXISTS"
            " (SELECT 1 FROM narrowed_names n WHERE sandbox_id = $1 AND n.name = $4"
            " AND n.scope <> c.scope))"
            " ORDER BY CASE owner_id WHEN $1 THEN 0 WHEN $2 THEN 1 ELSE 2 END LIMIT 1",
            SQL_TEXT(sandbox->id), SQL_TEXT(sandbox->user_id), SQL_TEXT(sandbox->organization_id),
            SQL_TEXT(is_name ? credential->text : NULL),
            SQL_TEXT(is_name ? NULL : credential->text)),
        error);
}

json_t *lease_grant(const Sandbox *sandbox, const ValuePart *credential, const char *host,
                    bool is_check, GError **error)
{
    g_autoptr(NetworkPolicy) policy = network_policy_of(sandbox, error);
    auto_json json_t *row = policy && check_policy(policy, credential, host, error)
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
    bool is_personal = g_str_equal(json_get_string(row, "owner_id"), sandbox->user_id);
    if (is_personal && !check_personal_use(sandbox, policy, credential, host, error))
        return NULL;
    if (is_check)
        return json_pack("{s:s, s:s, s:i}", "credential_reference_id", id, "value", "", "lease_ms",
                         LEASE_MS);
    bool is_limited = json_get_int(row, "rate_requests") > 0;
    if (is_limited && !credential_count_use(id, json_get_int(row, "rate_period"), error))
        return NULL;
    return json_pack("{s:s, s:O, s:i}", "credential_reference_id", id, "value",
                     json_object_get(secret, "value"), "lease_ms", is_limited ? 0 : LEASE_MS);
}
