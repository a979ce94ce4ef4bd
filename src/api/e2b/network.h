/* E2B's network settings, as a policy of ours. */
#pragma once

#include "api/call.h"
#include "http/head.h"

/* `network` may be NULL. The result is for network_admit. The secrets that its rules name are bound
 * to their hosts, so call this in the transaction that stores the policy. */
json_t *e2b_network_policy(const Caller *caller, const json_t *network, bool has_internet,
                           GError **error);
/* The members that concern the way in. */
bool e2b_network_check_ingress(const json_t *network, const HttpHead *request, GError **error);
