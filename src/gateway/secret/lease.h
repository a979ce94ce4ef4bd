/* The secrets that the gateway holds, each for a few seconds. */
#pragma once

#include "gateway/net/uplink.h"
#include "model/network/credential_rule.h"

/* Counted; wiped with its last reference. */
typedef struct {
    char *credential_id;
    char *value;
    Deadline expiry;
} Lease;

/* What a request has asked the dialer. Release it with call_free. */
typedef struct {
    Call *call;
    int64_t asked_at;
} LeaseQuery;

typedef struct {
    ValuePart credential;
    const char *host;
    bool is_check; /* asks only whether it may still be used: the lease has no value */
} LeaseWish;

/* Fails as secret.lease does. */
Progress lease_get(LeaseQuery *query, Task *task, const LeaseWish *wish, Lease **ret_lease,
                   GError **error);
void lease_unref(Lease *lease);

void leases_drop_all(void);
