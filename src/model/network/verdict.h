/* Whether traffic may pass. The gateway and the dialer both ask these pure functions. */
#pragma once

#include "model/network/site.h"

#define VERDICT_RULE_SIZE 320

/* Holds a reference to each. */
typedef struct {
    NetworkSite *site;
    NetworkPolicy *policy;
} NetworkRules;

NetworkRules network_rules_copy(const NetworkRules *rules);
void network_rules_clear(NetworkRules *rules);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(NetworkRules, network_rules_clear)

/* Where a guest wants to go. At least one of name and address is set. */
typedef struct {
    const char *name;       /* normalised: the SNI, the Host, or that of a synthetic address */
    const Address *address; /* the real address that it dialled; NULL for a synthetic one */
    int port;
    bool is_udp;
    bool is_unnamed; /* it gave no SNI or Host, so `name` is only that of the synthetic address */
    bool is_ssh;     /* its greeting is SSH's */
} EgressRoute;

typedef struct {
    bool is_allowed;
    bool is_by_name;     /* connect to what the name resolves to, not to the dialled address */
    bool is_intercepted; /* terminate TLS; for a denial, to say why */
    /* Some requests may pass and others not. So the flow may carry nothing but HTTP, and may have
     * no upstream until verdict_for_request has allowed a request. */
    bool needs_requests;
    bool
        is_granted_whole; /* by `allow` or the default; `deny` and the ceiling may still limit it */
    bool needs_approval;  /* no rule grants any of it */
    /* `allow:<destination>`, `deny:<destination>`, `default_action:allow`, `default_action:deny`,
     * `default_action:ask`, `ceiling` or `platform` */
    char rule[VERDICT_RULE_SIZE];
    /* allowed, not_allowed, no_host_name, udp_to_name, denied, over_ceiling or private_address */
    const char *reason;
} Verdict;

/* Whether one more entry of `allow` would lift a denial with this reason, which may be NULL. */
bool verdict_lacks_rule(const char *reason);

Verdict verdict_for_route(const NetworkRules *rules, const EgressRoute *route);
/* For a DNS query. */
Verdict verdict_for_lookup(const NetworkRules *rules, const char *name);
/* For the address that an allowed route leads to, just before connecting. It can only deny. */
Verdict verdict_for_peer(const NetworkRules *rules, const Address *address, int port,
                         bool is_hosts_own);
/* Whether an allowed flow may carry HTTP whose Host goes unchecked: off the web's ports, where no
 * name could change the verdict or the policy exempts it. That lets through gRPC and the like. */
bool verdict_may_leave_unread(const NetworkRules *rules, const EgressRoute *route,
                              const Verdict *verdict);
