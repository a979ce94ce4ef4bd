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

bool verdict_lacks_rule(const char *reason)
{
    return g_strcmp0(reason, "not_allowed") == 0 || g_strcmp0(reason, "approval_expired") == 0;
}

static Verdict verdict_new(const char *reason, const char *rule, const Destination *entry)
{
    Verdict verdict = {.is_allowed = g_str_equal(reason, "allowed"), .reason = reason};
    verdict.is_granted_whole = verdict.is_allowed && !(entry && entry->limit);
    g_autofree char *text = entry ? destination_to_text(entry) : NULL;
    g_snprintf(verdict.rule, sizeof verdict.rule, "%s%s", rule, text ? text : "");
    return verdict;
}

static Verdict by_default(const NetworkPolicy *policy)
{
    if (policy->allows_by_default)
        return verdict_new("allowed", "default_action:allow", NULL);
    return verdict_new("not_allowed", policy->asks ? "default_action:ask" : "default_action:deny",
                       NULL);
}

static Verdict by_asking(void)
{
    return (Verdict){.is_allowed = true,
                     .needs_approval = true,
                     .rule = "default_action:ask",
                     .reason = "allowed"};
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

/* The exception: SSH on 443, to a whole host whose entry lists that port. */
static const Destination *find_ssh_grant(const GPtrArray *list, const EgressRoute *route)
{
    for (guint i = 0; route->is_ssh && route->name && route->port == 443 && i < list->len; i++) {
        const Destination *entry = list->pdata[i];
        if (!entry->limit && entry->port_count > 0 &&
            destination_has_name(entry, route->name, route->port, UNLISTED_PORTS_WEB))
            return entry;
    }
    return NULL;
}

static const Destination *find_grant(const GPtrArray *list, const EgressRoute *route)
{
    if (!can_use_name(route))
        return find_ssh_grant(list, route);
    const Destination *whole =
        destinations_find_whole(list, route->name, route->port, UNLISTED_PORTS_WEB);
    return whole ? whole
                 : destinations_find_name(list, route->name, route->port, UNLISTED_PORTS_WEB);
}

static Verdict by_grant(const NetworkRules *rules, const EgressRoute *route,
                        const Destination *entry)
{
    const NetworkPolicy *policy = rules->policy;
    if (entry && !(entry->limit && policy->allows_by_default))
        return verdict_new("allowed", "allow:", entry);
    return policy->asks && can_use_name(route) && may_intercept(rules, route) ? by_asking()
                                                                              : by_default(policy);
}

static Verdict decide_by_name(const NetworkRules *rules, const EgressRoute *route,
                              const Destination *entry)
{
    bool has_ceiling = rules->site->ceiling->len > 0;
    const Destination *bound = find_grant(rules->site->ceiling, route);
    Verdict verdict = by_grant(rules, route, entry);
    if (verdict.is_allowed && has_ceiling && !bound)
        return over_ceiling();
    verdict.needs_requests =
        verdict.is_allowed && (!verdict.is_granted_whole || (bound && bound->limit));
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
        return rules->policy->asks && can_use_name(route) ? decide_by_name(rules, route, NULL)
                                                          : verdict;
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
                                   ? destinations_find_whole(rules->policy->deny, route->name,
                                                             route->port, UNLISTED_PORTS_ALL)
                                   : NULL;
    if (entry)
        return verdict_new("denied", "deny:", entry);
    entry = find_grant(rules->policy->allow, route);
    return entry || !route->address ? decide_by_name(rules, route, entry)
                                    : decide_by_address(rules, route);
}

/* Some of its requests are forbidden, so an allowed flow passes only if they can be seen. */
static Verdict limit_by_denial(const NetworkRules *rules, const EgressRoute *route, Verdict verdict,
                               const Destination *entry)
{
    if (!verdict.is_by_name && rules->policy->allows_by_default && can_use_name(route))
        verdict = decide_by_name(rules, route, NULL);
    if (!verdict.is_allowed)
        return verdict;
    if (!verdict.is_by_name || !can_use_name(route))
        return verdict_new("denied", "deny:", entry);
    verdict.needs_requests = true;
    return verdict;
}

Verdict verdict_for_route(const NetworkRules *rules, const EgressRoute *route)
{
    Verdict verdict = decide(rules, route);
    const Destination *entry = verdict.is_allowed && route->name
                                   ? destinations_find_name(rules->policy->deny, route->name,
                                                            route->port, UNLISTED_PORTS_ALL)
                                   : NULL;
    if (entry)
        verdict = limit_by_denial(rules, route, verdict, entry);
    verdict.is_intercepted =
        verdict.needs_requests || ((verdict.is_intercepted || !verdict.is_allowed) &&
                                   can_use_name(route) && may_intercept(rules, route));
    return verdict;
}

Verdict verdict_for_lookup(const NetworkRules *rules, const char *name)
{
    const Destination *entry =
        destinations_find_whole(rules->policy->deny, name, PORT_ANY, UNLISTED_PORTS_ALL);
    if (entry)
        return verdict_new("denied", "deny:", entry);
    entry = destinations_find_name(rules->policy->allow, name, PORT_ANY, UNLISTED_PORTS_WEB);
    Verdict verdict = entry ? verdict_new("allowed", "allow:", entry) : by_default(rules->policy);
    if (!entry && rules->policy->asks)
        verdict = by_asking();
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
