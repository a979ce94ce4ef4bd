/* Applies the credential rules to a request. */
#pragma once

#include "gateway/net/flow.h"
#include "gateway/secret/lease.h"
#include "gateway/secret/mask.h"
#include "gateway/secret/token.h"

/* Set the first four, which it borrows. */
typedef struct {
    const NetworkPolicy *policy;
    uint64_t rules; /* as in a RequestVerdict */
    HttpMessage *request;
    Mask *mask;

    TokenWatch tokens; /* to be shown the response */

    LeaseQuery query;
    json_t *unchecked; /* the sources of the tokens that it bears */
    bool has_found_tokens;
    GArray *uses;
    bool is_applied;
    size_t recorded_count;
} Injection;

void injection_clear(Injection *injection);

/* Whether up to FORM_MAX_SIZE + 1 bytes of the body must have come before inject_credentials. */
bool injection_reads_form(const Injection *injection, const char *host);
/* Checks the tokens that the request bears. Then sets what the rules give it, records that, and
 * adds the secrets to the mask. `upstream` must have been verified. A failure is recorded, and has
 * the code of secret.lease, or ERROR_TOO_LARGE; the request must then not be sent. */
Progress inject_credentials(Injection *injection, const Upstream *upstream, GError **error);
