#include "control/egress/own_rules.h"

#include "store/store.h"

NetworkPolicy *own_rules_load(const char *sandbox_id, GError **error)
{
    auto_json json_t *row = store_row(
        SQL("SELECT policy_json FROM own_rules WHERE sandbox_id = $1", SQL_TEXT(sandbox_id)),
        error);
    return row ? network_policy_from_json(json_object_get(row, "policy_json"), NULL, error) : NULL;
}

static bool save(const char *sandbox_id, json_t *rules, GError **error)
{
    auto_json json_t *policy = json_pack("{s:{s:s}, s:O}", "egress", "default_action", "deny",
                                         "network_credential_rules", rules);
    return store_run(SQL("INSERT INTO own_rules (sandbox_id, policy_json) VALUES ($1, $2)"
                         " ON CONFLICT (sandbox_id) DO UPDATE SET policy_json = $2",
                         SQL_TEXT(sandbox_id), SQL_JSON(policy)),
                     error);
}

bool own_rules_note_create(const char *sandbox_id, const json_t *policy, GError **error)
{
    json_t *rules = json_object_get(policy, "network_credential_rules");
    return json_array_size(rules) == 0 || save(sandbox_id, rules, error);
}

bool own_rules_note_fork(const char *parent_id, const char *child_id, GError **error)
{
    return store_run(
        SQL("INSERT INTO own_rules (sandbox_id, policy_json)"
            " SELECT CAST($2 AS TEXT), policy_json FROM own_rules WHERE sandbox_id = $1",
            SQL_TEXT(parent_id), SQL_TEXT(child_id)),
        error);
}

bool own_rules_note_update(const char *sandbox_id, const NetworkPolicy *before,
                           const NetworkPolicy *after, bool is_by_user, GError **error)
{
    g_autoptr(NetworkPolicy) own = own_rules_load(sandbox_id, error);
    if (!own)
        return false;
    auto_json json_t *rules = json_array();
    for (guint i = 0; i < after->credential_rules->len; i++) {
        const CredentialRule *rule = after->credential_rules->pdata[i];
        bool is_new = !network_policy_has_credential_rule(before, rule);
        if (is_new ? is_by_user : network_policy_has_credential_rule(own, rule))
            json_array_append(rules, rule->json);
    }
    return save(sandbox_id, rules, error);
}
