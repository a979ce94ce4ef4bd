/* What the operator lays down for every sandbox: a ceiling, opened private ranges, and profiles.
 * The api refuses a policy that exceeds the ceiling. Workers apply it to traffic as well, so a
 * lowered ceiling also binds the sandboxes that exist. */
#pragma once

#include "base/config.h"
#include "model/network/policy.h"

/* Counted, and never changed once made. The lists hold Destinations. */
typedef struct {
    GPtrArray *ceiling;     /* empty if there is none */
    GPtrArray *uninspected; /* under a ceiling, where a policy may opt out of interception */
    GPtrArray *opened;
} NetworkSite;

/* For both the api and the worker. */
extern const Setting network_site_settings[];

NetworkSite *network_site_from_settings(GError **error);
/* The shipped profiles and the operator's, for network_policy_from_json. */
json_t *network_profiles_from_settings(GError **error);

/* {ceiling, uninspected, opened}: lists of destinations, each optional. */
NetworkSite *network_site_from_json(const json_t *json, GError **error);
json_t *network_site_to_json(const NetworkSite *site);
NetworkSite *network_site_ref(NetworkSite *site);
void network_site_unref(NetworkSite *site);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(NetworkSite, network_site_unref)

/* ERROR_FORBIDDEN, naming the part of the policy that exceeds the ceiling. */
bool network_site_admits(const NetworkSite *site, const NetworkPolicy *policy, GError **error);
/* False for an address that is not public, or is the host's own, unless it has been opened. */
bool network_site_reaches(const NetworkSite *site, const Address *address, int port,
                          bool is_hosts_own);
