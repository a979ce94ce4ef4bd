/* Applies the credential rules to a request. */
#pragma once

#include "gateway/net/flow.h"
#include "gateway/secret/lease.h"
#include "gateway/secret/mask.h"
#include "http/message.h"

/* Set the first four, which it borrows. */
typedef struct {
    const NetworkPolicy *policy;
    uint64_t rules; /* as in a RequestVerdict */
    HttpMessage *request;
    Mask *mask;

    LeaseQuery query;
    GArray *uses;
    bool is_applied;
    size_t recorded_count;
} Injection;

void injection_clear(Injection *injection);

/* Sets the headers that the rules give the request, records that, and adds the secrets to the
 * mask. `upstream` must have been verified. A failure is recorded, and has the code of
 * secret.lease; the request must then not be sent. */
Progress inject_credentials(Injection *injection, const Upstream *upstream, GError **error);
