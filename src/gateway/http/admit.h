/* Whether a request may go on. Its Host has been checked, its hop-by-hop headers are gone, and
 * nothing has been dialled for it. */
#pragma once

#include "gateway/http/exchange.h"
#include "model/network/request_verdict.h"

/* Starts as zeros. */
typedef struct {
    NetworkRules rules; /* that gave the verdict, whose credential_rules refer to them */
    RequestVerdict verdict;
} Admission;

void admission_clear(Admission *admission);

/* The flow is allowed, under the rules in force. After a failure the request has been answered. */
Progress admit_request(Admission *admission, Exchange *exchange);
/* Whether a request that was admitted may go on under the flow's new rules. Its head may hold
 * secrets by now, and its body may have gone. */
bool admit_review(const Admission *admission, const Exchange *exchange);
