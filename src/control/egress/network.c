#include "control/egress/network.h"

#include "base/log.h"
#include "control/node/node.h"
#include "model/network/site.h"
#include "rpc/egress_methods.h"
#include "store/store.h"

#define FIRST_REVISION 1

static NetworkSite *site;
static json_t *profiles;

bool network_load_settings(GError **error)
{
    site = network_site_from_settings(error);
    profiles = site ? network_profiles_from_settings(error) : NULL;
    return profiles != NULL;
}

const json_t *network_profiles(void)
{
    return profiles;
}

const GPtrArray *network_ceiling(void)
{
    return site->ceiling;
}

json_t *network_admit(const json_t *policy, GError **error)
{
    g_autoptr(NetworkPolicy) parsed = network_policy_from_json(policy, profiles, error);
    if (parsed && network_site_admits(site, parsed, error))
        return network_policy_to_json(parsed);
    error_prefix(error, "`network_policy`");
    error_add_detail(error, "field", "network_policy");
    return NULL;
}

static bool check_not_personal(const Sandbox *sandbox, const HeaderBinding *binding, GError **error)
{
    for (const ValuePart *part = binding->parts; part < binding->parts + binding->part_count;
         part++) {
        if (part->kind == VALUE_PART_TEXT)
            continue;
        auto_json json_t *own =
            store_row(SQL("SELECT id FROM credentials WHERE owner_id = $1 AND $2 IN (id, name)",
                          SQL_TEXT(sandbox->user_id), SQL_TEXT(part->text)),
                      error);
        if (!own)
            return false;
        if (json_object_size(own) > 0)
            return fail(error, ERROR_FORBIDDEN, "the credential `%s` is another user's",
                        part->text);
    }
    return true;
}

bool network_check_change(const Caller *caller, const Sandbox *sandbox, const json_t *policy,
                          GError **error)
{
    if (g_str_equal(caller->user_id, sandbox->user_id))
        return true;
    g_autoptr(NetworkPolicy) before = network_policy_of(sandbox, error);
    g_autoptr(NetworkPolicy) after = before ? network_policy_from_json(policy, NULL, error) : NULL;
    for (guint i = 0; after && i < after->credential_rules->len; i++) {
        const CredentialRule *rule = after->credential_rules->pdata[i];
        if (network_policy_has_credential_rule(before, rule))
            continue;
        for (size_t j = 0; j < rule->binding_count; j++)
            if (!check_not_personal(sandbox, &rule->bindings[j], error))
                return false;
    }
    return after != NULL;
}

NetworkPolicy *network_policy_of(const Sandbox *sandbox, GError **error)
{
    return network_policy_from_json(sandbox->spec.network_policy, NULL, error);
}

static bool is_by_user(const Operation *operation, const Sandbox *sandbox)
{
    return g_strcmp0(operation->params.user_id, sandbox->user_id) == 0;
}

GPtrArray *network_pending_by_others(const Sandbox *sandbox, GError **error)
{
    g_autoptr(GPtrArray) pending = operation_list_pending(sandbox->id, error);
    if (!pending)
        return NULL;
    g_autoptr(GPtrArray) policies =
        g_ptr_array_new_with_free_func((GDestroyNotify)network_policy_unref);
    for (guint i = 0; i < pending->len; i++) {
        const Operation *operation = pending->pdata[i];
        const json_t *document = operation->params.network_policy;
        if (!document || is_by_user(operation, sandbox))
            continue;
        NetworkPolicy *policy = network_policy_from_json(document, NULL, error);
        if (!policy)
            return NULL;
        g_ptr_array_add(policies, policy);
    }
    return g_steal_pointer(&policies);
}

json_t *network_document_of(const Sandbox *sandbox, GError **error)
{
    g_autoptr(NetworkPolicy) policy = network_policy_of(sandbox, error);
    return policy ? network_policy_to_json(policy) : NULL;
}

PolicyRevision network_of(const Sandbox *sandbox)
{
    json_t *policy = sandbox->spec.network_policy;
    return (PolicyRevision){policy, policy ? sandbox->network_revision : 0};
}

static bool send_policy(const char *node_id, const char *sandbox_id, json_t *policy,
                        int64_t revision, GError **error)
{
    SandboxCall call = {sandbox_id, .network = {policy, revision}};
    return node_tell(node_id, WORKER_SANDBOX_SET_NETWORK, &call, error);
}

bool network_withdraw(const char *node_id, const char *sandbox_id, GError **error)
{
    auto_json json_t *nothing = network_admit(NULL, error);
    return nothing && send_policy(node_id, sandbox_id, nothing, clock_now(), error);
}

/* Empty unless the store's policy is older than `revision`, and no update is about to record it. */
static json_t *find_outrun(const char *node_id, const char *sandbox_id, int64_t revision,
                           GError **error)
{
    return store_row(
        SQL("SELECT id FROM sandboxes WHERE id = $1 AND node_id = $2 AND deleted_at IS NULL"
            " AND network_revision < $3 AND NOT EXISTS (SELECT 1 FROM operations"
            " WHERE sandbox_id = $1 AND completed_at IS NULL"
            " AND (operations.created_at = $3 OR network_revision + 1 = $3))",
            SQL_TEXT(sandbox_id), SQL_TEXT(node_id), SQL_INT(revision)),
        error);
}

/* An update that comes meanwhile has a later revision, so it wins on both sides. */
static bool withdraw_if_outrun(const char *node_id, const char *sandbox_id, int64_t revision,
                               GError **error)
{
    auto_json json_t *row = find_outrun(node_id, sandbox_id, revision, error);
    if (json_object_size(row) == 0)
        return row;
    log_warning("%s: the database has lost its last network policy; it reaches nothing until it "
                "gets a new one",
                sandbox_id);
    auto_json json_t *nothing = network_admit(NULL, error);
    return nothing && send_policy(node_id, sandbox_id, nothing, revision, error) &&
           sandbox_set_network(sandbox_id, (PolicyRevision){nothing, revision}, error);
}

void network_reconcile(const char *node_id, const SandboxStatus *status)
{
    const char *sandbox_id = status->sandbox_id;
    int64_t revision = status->network_revision;
    g_autoptr(GError) error = NULL;
    if (revision > FIRST_REVISION && !withdraw_if_outrun(node_id, sandbox_id, revision, &error))
        log_error("%s: cannot reconcile its network policy: %s", sandbox_id, error->message);
}
