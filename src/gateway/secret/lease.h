/* The secrets that the gateway holds, each for a few seconds. */
#pragma once

#include "base/clock.h"
#include "model/network/credential_rule.h"

/* Counted; wiped with its last reference. */
typedef struct {
    char *credential_id;
    char *value;
    Deadline expiry;
} Lease;

/* Fails as secret.lease does. */
Lease *lease_get(const ValuePart *credential, const char *host, GError **error);
void lease_unref(Lease *lease);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Lease, lease_unref)

/* Drops those that end by then. Returns true if any are left. */
bool leases_expire(Deadline time);
