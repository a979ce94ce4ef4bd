/* Requests for access that wait for a person.
 *
 *   pending --> approved | rejected     by a key's answer, for once or for the sandbox's life
 *           --> expired                 at the deadline, or soon after its last request has left
 *
 * Equal requests share one approval, so a client that tries again keeps its id. An approval for
 * once lets exactly one of them through. One for the sandbox's life adds a rule to its policy; a
 * rejection for its life stays here, and answers every later request that needs the same rule. */
#pragma once

#include "base/config.h"
#include "control/sandbox/sandbox.h"
#include "model/network/need.h"

/* On the bus, by organization id. */
#define TOPIC_APPROVALS "approvals"
#define APPROVAL_PREFIX "apr_"

extern const Setting approval_settings[];

typedef enum {
    APPROVAL_PENDING,
    APPROVAL_APPROVED,
    APPROVAL_REJECTED,
    APPROVAL_EXPIRED,
} ApprovalState;

typedef enum {
    APPROVAL_SCOPE_UNSET, /* as an answer: once, or for a tool's request the sandbox's life */
    APPROVAL_ONCE,
    APPROVAL_FOR_SANDBOX,
} ApprovalScope;

/* A copy of its row, which owns what the members point to. */
typedef struct {
    json_t *row;
    const char *id, *organization_id, *sandbox_id;
    json_t *request;                          /* a Need; NULL if a tool asked */
    json_t *rule;                             /* a Destination */
    const char *note, *answered_by, *used_by; /* may be NULL */
    ApprovalState state;
    ApprovalScope scope;
    int64_t created_at, deadline_at, expires_at;
} Approval;

void approval_free(Approval *approval);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Approval, approval_free)
const char *approval_state_name(ApprovalState state);
/* NULL for APPROVAL_SCOPE_UNSET. */
const char *approval_scope_name(ApprovalScope scope);

/* API_APPROVAL_ASK. `id` is what an earlier call for the same request gave, or NULL. */
Approval *approval_ask(const Sandbox *sandbox, const Need *need, const char *id, const char *ticket,
                       GError **error);
/* API_APPROVAL_LEAVE. */
bool approval_leave(const Sandbox *sandbox, const char *id, bool may_return, GError **error);
/* For an agent's tool: asks for a rule, which must lie under the ceiling. `note` may be NULL. */
Approval *approval_ask_for_rule(const Sandbox *sandbox, const json_t *rule, const char *note,
                                GError **error);

Approval *approval_get(const Caller *caller, const char *id, GError **error);

typedef struct {
    const char *sandbox_id; /* NULL for any */
    bool is_pending;        /* only those */
    int64_t since;          /* only those that were pending, or answered, at or after this time */
    const char *after_id;   /* NULL for the start */
    int64_t limit;
} ApprovalQuery;
/* Of Approval, oldest first. */
GPtrArray *approval_list(const Caller *caller, const ApprovalQuery *query, GError **error);

/* Returns once the answer is in force. The same answer again is fine; another is a conflict. */
Approval *approval_answer(const Caller *caller, const char *id, ApprovalState answer,
                          ApprovalScope scope, GError **error);
