#include "model/network/verdict.h"

NetworkRules network_rules_copy(const NetworkRules *rules)
{
    return (NetworkRules){network_site_ref(rules->site), network_policy_ref(rules->policy)};
}

void network_rules_clear(NetworkRules *rules)
{
    g_clear_pointer(&rules->site, network_site_unref);
    g_clear_pointer(&rules->policy, network_policy_unref);
}

static Verdict verdict_new(const char *reason, const char *rule, const Destination *entry)
{
    Verdict verdict = {.is_allowed = g_str_equal(reason, "allowed"), .reason = reason};
    g_autofree char *text = entry ? destination_to_text(entry) : NULL;
    g_snprintf(verdict.rule, sizeof verdict.rule, "%s%s", rule, text ? text : "");
    return verdict;
}

static Verdict by_default(const NetworkPolicy *policy)
{
    return policy->allows_by_default ? verdict_new("allowed", "default_action:allow", NULL)
                                     : verdict_new("not_allowed", "default_action:deny", NULL);
}

static Verdict over_ceiling(void)
{
    return verdict_new("over_ceiling", "ceiling", NULL);
}

Verdict verdict_for_peer(const NetworkRules *rules, const Address *address, int port,
                         bool is_hosts_own)
{
    if (!network_site_reaches(rules->site, address, port, is_hosts_own))
        return verdict_new("private_address", "platform", NULL);
    Address unwrapped = address_unwrap(address);
    const Destination *entry = destinations_find_address(rules->policy->deny, address, port);
    if (!entry)
        entry = destinations_find_address(rules->policy->deny, &unwrapped, port);
    return entry ? verdict_new("denied", "deny:", entry) : verdict_new("allowed", "platform", NULL);
}

static bool lists(const GPtrArray *list, const EgressRoute *route)
{
    return route->name &&
           destinations_find_name(list, route->name, route->port, UNLISTED_PORTS_ALL);
}

static bool may_intercept(const NetworkRules *rules, const EgressRoute *route)
{
    if (rules->site->ceiling->len > 0 && !lists(rules->site->uninspected, route))
        return true;
    /* The dialled address exempts nothing: a flow by name does not go there. */
    return rules->policy->intercepts_tls && !lists(rules->policy->exemptions, route);
}

/* Domain rules never grant UDP, nor the web's ports to a flow that does not say its host. */
static bool can_use_name(const EgressRoute *route)
{
    return route->name && !route->is_udp && !(route->is_unnamed && port_is_web(route->port));
}

static const Destination *find_grant(const GPtrArray *list, const EgressRoute *route)
{
    return can_use_name(route)
               ? destinations_find_name(list, route->name, route->port, UNLISTED_PORTS_WEB)
               : NULL;
}

static Verdict decide_by_name(const NetworkRules *rules, const EgressRoute *route,
                              const Destination *entry)
{
    bool has_ceiling = rules->site->ceiling->len > 0;
    Verdict verdict = entry ? verdict_new("allowed", "allow:", entry) : by_default(rules->policy);
    if (verdict.is_allowed && has_ceiling && !find_grant(rules->site->ceiling, route))
        return over_ceiling();
    /* Allowing the name would not lift these. */
    if (!verdict.is_allowed && !can_use_name(route))
        verdict.reason = route->is_udp ? "udp_to_name" : "no_host_name";
    verdict.is_by_name = true;
    verdict.is_intercepted =
        entry || has_ceiling ||
        network_policy_find_credential_rule(rules->policy, route->name, route->port);
    return verdict;
}

static Verdict decide_by_address(const NetworkRules *rules, const EgressRoute *route)
{
    const GPtrArray *ceiling = rules->site->ceiling;
    const Destination *entry =
        destinations_find_address(rules->policy->allow, route->address, route->port);
    Verdict verdict = entry ? verdict_new("allowed", "allow:", entry) : by_default(rules->policy);
    if (!verdict.is_allowed)
        return verdict;
    if (ceiling->len > 0 && !destinations_find_address(ceiling, route->address, route->port))
        return rules->policy->allows_by_default && can_use_name(route)
                   ? decide_by_name(rules, route, NULL)
                   : over_ceiling();
    /* A credential goes where its host's name leads, never to an address of the guest's choice. */
    verdict.is_by_name = verdict.is_intercepted =
        rules->policy->allows_by_default && can_use_name(route) &&
        network_policy_find_credential_rule(rules->policy, route->name, route->port);
    return verdict.is_by_name ? decide_by_name(rules, route, NULL) : verdict;
}

static Verdict decide(const NetworkRules *rules, const EgressRoute *route)
{
    if (route->address) {
        Verdict verdict = verdict_for_peer(rules, route->address, route->port, false);
        if (!verdict.is_allowed)
            return verdict;
    }
    const Destination *entry = route->name
                                   ? destinations_find_name(rules->policy->deny, route->name,
                                                            route->port, UNLISTED_PORTS_ALL)
                                   : NULL;
    if (entry)
        return verdict_new("denied", "deny:", entry);
    entry = find_grant(rules->policy->allow, route);
    return entry || !route->address ? decide_by_name(rules, route, entry)
                                    : decide_by_address(rules, route);
}

Verdict verdict_for_route(const NetworkRules *rules, const EgressRoute *route)
{
    Verdict verdict = decide(rules, route);
    verdict.is_intercepted = (verdict.is_intercepted || !verdict.is_allowed) &&
                             can_use_name(route) && may_intercept(rules, route);
    return verdict;
}

Verdict verdict_for_lookup(const NetworkRules *rules, const char *name)
{
    const Destination *entry =
        destinations_find_name(rules->policy->deny, name, PORT_ANY, UNLISTED_PORTS_ALL);
    if (entry)
        return verdict_new("denied", "deny:", entry);
    entry = destinations_find_name(rules->policy->allow, name, PORT_ANY, UNLISTED_PORTS_WEB);
    Verdict verdict = entry ? verdict_new("allowed", "allow:", entry) : by_default(rules->policy);
    if (verdict.is_allowed && rules->site->ceiling->len > 0 &&
        !destinations_find_name(rules->site->ceiling, name, PORT_ANY, UNLISTED_PORTS_WEB))
        return over_ceiling();
    return verdict;
}

static bool has_name_with_port(const GPtrArray *list, int port, UnlistedPorts unlisted)
{
    for (size_t i = 0; i < list->len; i++) {
        const Destination *entry = list->pdata[i];
        if (entry->pattern && destination_has_port(entry, port, unlisted))
            return true;
    }
    return false;
}

static bool depends_on_name(const NetworkRules *rules, int port)
{
    const NetworkPolicy *policy = rules->policy;
    for (size_t i = 0; i < policy->credential_rules->len; i++)
        if (((const CredentialRule *)policy->credential_rules->pdata[i])->port == port)
            return true;
    return has_name_with_port(policy->allow, port, UNLISTED_PORTS_WEB) ||
           has_name_with_port(policy->deny, port, UNLISTED_PORTS_ALL) ||
           has_name_with_port(rules->site->ceiling, port, UNLISTED_PORTS_WEB);
}

bool verdict_may_leave_unread(const NetworkRules *rules, const EgressRoute *route,
                              const Verdict *verdict)
{
    if (port_is_web(route->port))
        return false;
    if (verdict->is_by_name)
        return !verdict->is_intercepted && lists(rules->policy->exemptions, route);
    return !depends_on_name(rules, route->port) ||
           destinations_find_address(rules->policy->exemptions, route->address, route->port);
}
