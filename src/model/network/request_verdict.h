/* Whether one HTTP request may pass, and which secrets it gets. */
#pragma once

#include "model/network/need.h"
#include "model/network/override.h"
#include "model/network/verdict.h"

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
    const char *reason;           /* as in a Verdict, or unclear_request */
    const char *detail;           /* of a denial, for people; may be NULL */
    size_t body_wanted;
    bool may_write; /* it is not known only to read */
    /* What it does, or the part of that which no rule allows. */
    NeedKind need;
    char method[METHOD_MAX_LENGTH + 1];
    char refs[NEED_TEXT_SIZE]; /* empty if they are unknown, or too many */
    Dialect dialect;
    /* Bit i is set if the policy's credential rule i applies. */
    uint64_t credential_rules;
    /* A secret is meant for where it goes, so the guest's own credentials must not go with it. */
    bool drops_credentials;
} RequestVerdict;

/* `route_verdict` is what verdict_for_route gives for these rules and this route. */
RequestVerdict verdict_for_request(const NetworkRules *rules, const EgressRoute *route,
                                   const Verdict *route_verdict, const EgressRequest *request);

/* `path` is the request's, with no query. The result borrows from all three. */
Need request_verdict_need(const RequestVerdict *verdict, const EgressRoute *route,
                          const char *path);
/* One line that names the request, the rule and, if an option would allow it, that. */
char *request_verdict_explain(const RequestVerdict *verdict, const EgressRoute *route,
                              const char *path);
