#include "model/network/policy.h"

#include "model/network/profile.h"

#include <string.h>

typedef enum {
    LIST_ALLOW,
    LIST_DENY,
    LIST_EXEMPTIONS,
} ListKind;

typedef struct {
    NetworkPolicy *policy;
    const json_t *profiles;
} Reader;

/* The gateway must see each request for a limited destination. */
static bool check_intercepted(const NetworkPolicy *policy, const Destination *entry, GError **error)
{
    if (!policy->intercepts_tls)
        return fail(error, ERROR_INVALID,
                    "`%.300s` is a rule for requests, so it needs `tls_interception` to be \"on\"",
                    entry->label);
    for (guint i = 0; i < policy->exemptions->len; i++)
        if (destinations_overlap(entry, policy->exemptions->pdata[i]))
            return fail(error, ERROR_INVALID,
                        "`%.300s` is a rule for requests, so it cannot be in "
                        "`tls_interception_exemptions` too",
                        entry->label);
    return true;
}

static bool add_destination(NetworkPolicy *policy, ListKind kind, const json_t *json,
                            GError **error)
{
    GPtrArray *list = (GPtrArray *[]){policy->allow, policy->deny, policy->exemptions}[kind];
    if (list->len == POLICY_MAX_DESTINATIONS)
        return fail(error, ERROR_INVALID, "a list may have at most %d destinations",
                    POLICY_MAX_DESTINATIONS);
    Destination *destination = destination_from_json(json, error);
    if (!destination)
        return false;
    g_ptr_array_add(list, destination);
    if (kind == LIST_ALLOW)
        destination_make_grant(destination);
    if (destination->limit && kind == LIST_EXEMPTIONS)
        return fail(error, ERROR_INVALID, "an exemption is of a whole host, not of some requests");
    return !destination->limit || check_intercepted(policy, destination, error);
}

static bool add_entry(const Reader *reader, ListKind kind, const json_t *entry, GError **error)
{
    const char *name = json_get_string(entry, "profile");
    if (!name)
        return add_destination(reader->policy, kind, entry, error);
    if (!json_check_members(entry, (const char *const[]){"profile", NULL}, error))
        return false;
    auto_json json_t *profile = profile_expand(reader->profiles, name, kind == LIST_ALLOW, error);
    for (size_t i = 0; i < json_array_size(profile); i++) {
        g_autoptr(GError) cause = NULL;
        if (add_destination(reader->policy, kind, json_array_get(profile, i), &cause))
            continue;
        if (!strstr(cause->message, "tls_interception"))
            return fail(error, error_code(cause), "%s", cause->message);
        return fail(error, ERROR_INVALID, "%s; the profile `%.*s" PROFILE_WRITE "` has whole hosts",
                    cause->message, (int)strcspn(name, ":"), name);
    }
    return profile;
}

static bool read_list(const Reader *reader, ListKind kind, const json_t *object, const char *key,
                      GError **error)
{
    json_t *entries = NULL;
    if (!json_read_array(object, key, JSON_OPTIONAL, &entries, error))
        return false;
    for (size_t i = 0; i < json_array_size(entries); i++)
        if (!add_entry(reader, kind, json_array_get(entries, i), error))
            return fail_prefix(error, "%s[%zu]", key, i);
    return true;
}

static bool read_interception(const Reader *reader, const json_t *json, GError **error)
{
    const char *value = "on";
    if (!json_read_string(json, "tls_interception", JSON_OPTIONAL, &value, error))
        return false;
    reader->policy->intercepts_tls = g_str_equal(value, "on");
    if (!reader->policy->intercepts_tls && !g_str_equal(value, "off"))
        return fail(error, ERROR_SHAPE, "`tls_interception` must be \"on\" or \"off\"");
    return read_list(reader, LIST_EXEMPTIONS, json, "tls_interception_exemptions", error);
}

static const char *default_action(const NetworkPolicy *policy)
{
    if (policy->asks)
        return "ask";
    return policy->allows_by_default ? "allow" : "deny";
}

static bool read_default_action(NetworkPolicy *policy, const json_t *egress, GError **error)
{
    const char *value = NULL;
    if (!json_read_string(egress, "default_action", JSON_REQUIRED, &value, error))
        return false;
    policy->allows_by_default = g_str_equal(value, "allow");
    policy->asks = g_str_equal(value, "ask");
    if (!g_str_equal(value, default_action(policy)))
        return fail(error, ERROR_SHAPE, "`default_action` must be \"allow\", \"deny\" or \"ask\"");
    return !policy->asks || policy->intercepts_tls ||
           fail(error, ERROR_INVALID,
                "`default_action` \"ask\" needs `tls_interception` to be \"on\"");
}

static bool read_egress(const Reader *reader, const json_t *json, GError **error)
{
    static const char *const members[] = {"default_action", "allow", "deny", NULL};
    json_t *egress = NULL;
    return json_read_object(json, "egress", JSON_REQUIRED, &egress, error) &&
           json_check_members(egress, members, error) &&
           read_default_action(reader->policy, egress, error) &&
           read_list(reader, LIST_ALLOW, egress, "allow", error) &&
           read_list(reader, LIST_DENY, egress, "deny", error);
}

static bool add_credential_rule(NetworkPolicy *policy, const json_t *json, GError **error)
{
    g_autoptr(CredentialRule) rule = credential_rule_from_json(json, error);
    if (!rule)
        return false;
    for (size_t i = 0; i < policy->credential_rules->len; i++) {
        const CredentialRule *earlier = policy->credential_rules->pdata[i];
        if (g_str_equal(earlier->id, rule->id))
            return fail(error, ERROR_INVALID, "the `rule_id` `%s` is used twice", rule->id);
    }
    g_ptr_array_add(policy->credential_rules, g_steal_pointer(&rule));
    return true;
}

static bool read_credential_rules(NetworkPolicy *policy, const json_t *json, GError **error)
{
    json_t *rules = NULL;
    if (!json_read_array(json, "network_credential_rules", JSON_OPTIONAL, &rules, error))
        return false;
    if (json_array_size(rules) > POLICY_MAX_CREDENTIAL_RULES)
        return fail(error, ERROR_INVALID, "a policy may have at most %d credential rules",
                    POLICY_MAX_CREDENTIAL_RULES);
    if (json_array_size(rules) > 0 && !policy->intercepts_tls)
        return fail(error, ERROR_INVALID,
                    "`network_credential_rules` need `tls_interception` to be \"on\"");
    for (size_t i = 0; i < json_array_size(rules); i++)
        if (!add_credential_rule(policy, json_array_get(rules, i), error))
            return fail_prefix(error, "network_credential_rules[%zu]", i);
    return true;
}

static bool check_size(const NetworkPolicy *policy, GError **error)
{
    auto_json json_t *json = network_policy_to_json(policy);
    return json_dumpb(json, NULL, 0, JSON_COMPACT) <= POLICY_MAX_SIZE ||
           fail(error, ERROR_INVALID, "a policy may be at most %d bytes of JSON", POLICY_MAX_SIZE);
}

static bool read_policy(NetworkPolicy *policy, const json_t *json, const json_t *profiles,
                        GError **error)
{
    static const char *const members[] = {"version",
                                          "egress",
                                          "tls_interception",
                                          "tls_interception_exemptions",
                                          "network_credential_rules",
                                          NULL};
    const char *version = "v1";
    if (!json_read_string(json, "version", JSON_OPTIONAL, &version, error))
        return false;
    if (!g_str_equal(version, "v1"))
        return fail(error, ERROR_SHAPE, "`version` must be \"v1\"");
    const Reader reader = {policy, profiles};
    return json_check_members(json, members, error) && read_interception(&reader, json, error) &&
           read_egress(&reader, json, error) && read_credential_rules(policy, json, error) &&
           check_size(policy, error);
}

NetworkPolicy *network_policy_from_json(const json_t *json, const json_t *profiles, GError **error)
{
    g_autoptr(NetworkPolicy) policy = g_atomic_rc_box_new0(NetworkPolicy);
    *policy = (NetworkPolicy){
        .intercepts_tls = true,
        .allow = destinations_new(),
        .deny = destinations_new(),
        .exemptions = destinations_new(),
        .credential_rules = g_ptr_array_new_with_free_func((GDestroyNotify)credential_rule_free),
    };
    return !json || json_is_null(json) || read_policy(policy, json, profiles, error)
               ? g_steal_pointer(&policy)
               : NULL;
}

NetworkPolicy *network_policy_ref(NetworkPolicy *policy)
{
    return g_atomic_rc_box_acquire(policy);
}

static void clear_policy(void *data)
{
    NetworkPolicy *policy = data;
    g_ptr_array_unref(policy->allow);
    g_ptr_array_unref(policy->deny);
    g_ptr_array_unref(policy->exemptions);
    g_ptr_array_unref(policy->credential_rules);
}

void network_policy_unref(NetworkPolicy *policy)
{
    if (policy)
        g_atomic_rc_box_release_full(policy, clear_policy);
}

json_t *network_policy_to_json(const NetworkPolicy *policy)
{
    json_t *rules = policy->credential_rules->len > 0 ? json_array() : NULL;
    for (size_t i = 0; i < policy->credential_rules->len; i++) {
        const CredentialRule *rule = policy->credential_rules->pdata[i];
        json_array_append_new(rules, json_deep_copy(rule->json));
    }
    return json_pack("{s:s, s:{s:s, s:o, s:o}, s:s, s:o*, s:o*}", "version", "v1", "egress",
                     "default_action", default_action(policy), "allow",
                     destinations_to_json(policy->allow), "deny",
                     destinations_to_json(policy->deny), "tls_interception",
                     policy->intercepts_tls ? "on" : "off", "tls_interception_exemptions",
                     policy->exemptions->len > 0 ? destinations_to_json(policy->exemptions) : NULL,
                     "network_credential_rules", rules);
}

const CredentialRule *network_policy_find_credential_rule(const NetworkPolicy *policy,
                                                          const char *host, int port)
{
    for (size_t i = 0; i < policy->credential_rules->len; i++) {
        const CredentialRule *rule = policy->credential_rules->pdata[i];
        if (rule->port == port && g_str_equal(rule->host, host))
            return rule;
    }
    return NULL;
}

bool network_policy_has_credential_rule(const NetworkPolicy *policy, const CredentialRule *rule)
{
    for (size_t i = 0; i < policy->credential_rules->len; i++)
        if (json_equal(((CredentialRule *)policy->credential_rules->pdata[i])->json, rule->json))
            return true;
    return false;
}
