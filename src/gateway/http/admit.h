/* Whether a request may go on. Its Host has been checked, its hop-by-hop headers are gone, and
 * nothing has been dialled for it.
 *
 *   decide --> read more of the body --> decide again
 *          --> wait for a person ----> record, or refuse
 *          --> record, if it may write --> go on
 *          --> refuse
 *
 * A change of rules before it has gone on takes it back to the start. */
#pragma once

#include "gateway/http/consent.h"
#include "gateway/http/exchange.h"
#include "model/network/request_verdict.h"

/* Starts as zeros. */
typedef struct {
    NetworkRules rules; /* that gave the verdict, whose credential_rules refer to them */
    RequestVerdict verdict;

    /* The rest belongs to admit.c. */
    Consent consent;
    bool is_approved;
    GBytes *body; /* what the verdict has read, for a review */
    bool is_body_whole;
    GString *git_report; /* sent once the push has been drained */
} Admission;

void admission_clear(Admission *admission);

/* The flow has been decided under the rules in force, perhaps as denied. After a failure the
 * request has been answered. */
Progress admit_request(Admission *admission, Exchange *exchange);
/* Whether a request that was admitted may go on under the flow's new rules. Its head may hold
 * secrets by now, and its body may have gone. */
bool admit_review(const Admission *admission, const Exchange *exchange);
