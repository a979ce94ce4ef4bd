/* Whether one HTTP request may pass, and which secrets it gets. */
#pragma once

#include "model/network/request.h"
#include "model/network/verdict.h"

#define VERDICT_DETAIL_SIZE 320

typedef enum {
    REQUEST_DENIED,
    REQUEST_ALLOWED,
    REQUEST_NEEDS_BODY, /* decide again with `body_wanted` bytes of the body, or all of it */
    REQUEST_ASKS,       /* no rule matches, and a person may allow it */
} RequestOutcome;

/* Nothing of a request may go upstream, and its name may reach no resolver, until it is allowed. */
typedef struct {
    RequestOutcome outcome;
    char rule[VERDICT_RULE_SIZE]; /* as in a Verdict */
    const char *reason;
    char detail[VERDICT_DETAIL_SIZE]; /* of a denial, for people; may be empty */
    size_t body_wanted;
    bool may_write; /* it is not known only to read */
    /* Bit i is set if the policy's credential rule i applies. */
    uint64_t credential_rules;
} RequestVerdict;

/* `route_verdict` is what verdict_for_route gives for these rules and this route. */
RequestVerdict verdict_for_request(const NetworkRules *rules, const EgressRoute *route,
                                   const Verdict *route_verdict, const EgressRequest *request);
