/* A sandbox's network policy.
 *
 * {version="v1", egress: {default_action: allow|deny|ask, allow=[Destination], deny=[Destination]},
 *  tls_interception="on"|"off", tls_interception_exemptions=[Destination],
 *  network_credential_rules=[Rule]}
 *
 * A list of destinations may also hold {"profile": name}, which parsing expands.
 *
 * A gateway refuses a policy with a member or a value that it does not know, and is then replaced.
 * So whatever narrows a policy must lie inside `egress`, where released gateways look for those. */
#pragma once

#include "model/network/credential_rule.h"
#include "model/network/destination.h"

#define POLICY_MAX_DESTINATIONS 1024 /* in each list */
#define POLICY_MAX_CREDENTIAL_RULES 64
#define POLICY_MAX_SIZE 65536 /* bytes of JSON, in its normal form */

/* Counted, and never changed once made. */
typedef struct {
    bool allows_by_default;
    bool asks; /* a person decides the requests that no rule matches */
    bool intercepts_tls;
    GPtrArray *allow, *deny, *exemptions; /* of Destination */
    GPtrArray *credential_rules;          /* of CredentialRule */
} NetworkPolicy;

/* NULL or null gives the policy that denies everything. `profiles` is from profile.h, and
 * may be NULL. */
NetworkPolicy *network_policy_from_json(const json_t *json, const json_t *profiles, GError **error);
NetworkPolicy *network_policy_ref(NetworkPolicy *policy);
void network_policy_unref(NetworkPolicy *policy);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(NetworkPolicy, network_policy_unref)
/* The normal form, for storing, for replies and for workers. It always states tls_interception. */
json_t *network_policy_to_json(const NetworkPolicy *policy);

/* The first credential rule for this host and port, or NULL. */
const CredentialRule *network_policy_find_credential_rule(const NetworkPolicy *policy,
                                                          const char *host, int port);
/* True if it has a rule that equals this one. */
bool network_policy_has_credential_rule(const NetworkPolicy *policy, const CredentialRule *rule);
