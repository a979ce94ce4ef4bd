/* The one way that a credential's value leaves the store: to the gateway of a sandbox. */
#pragma once

#include "control/sandbox/sandbox.h"
#include "model/network/credential_rule.h"

/* The result and the errors of API_SECRET_LEASE. */
json_t *lease_grant(const Sandbox *sandbox, const ValuePart *credential, const char *host,
                    bool is_check, GError **error);
