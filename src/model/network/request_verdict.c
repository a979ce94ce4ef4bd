#include "model/network/request_verdict.h"

G_STATIC_ASSERT(POLICY_MAX_CREDENTIAL_RULES <= 64);

static bool only_reads(const EgressRequest *request)
{
    static const char *const methods[] = {"GET", "HEAD", "OPTIONS", NULL};
    return g_strv_contains(methods, request->method) && !request->has_body && !request->is_upgrade;
}

static uint64_t find_credential_rules(const NetworkPolicy *policy, const EgressRoute *route,
                                      const EgressRequest *request)
{
    uint64_t found = 0;
    for (size_t i = 0; i < policy->credential_rules->len; i++) {
        const CredentialRule *rule = policy->credential_rules->pdata[i];
        if (rule->port == route->port && g_str_equal(rule->host, route->name) &&
            credential_rule_applies(rule, request->method, request->target))
            found |= (uint64_t)1 << i;
    }
    return found;
}

RequestVerdict verdict_for_request(const NetworkRules *rules, const EgressRoute *route,
                                   const Verdict *route_verdict, const EgressRequest *request)
{
    RequestVerdict verdict = {
        .outcome = route_verdict->is_allowed ? REQUEST_ALLOWED : REQUEST_DENIED,
        .reason = route_verdict->reason,
        .may_write = !only_reads(request),
    };
    g_strlcpy(verdict.rule, route_verdict->rule, sizeof verdict.rule);
    if (route_verdict->is_allowed && route_verdict->is_by_name && request->is_tls)
        verdict.credential_rules = find_credential_rules(rules->policy, route, request);
    return verdict;
}
