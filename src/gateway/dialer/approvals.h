/* A gateway's requests that wait for a person. The api keeps them; the dialer passes its answers
 * on, and remembers them, since no rule of the policy lets the gateway connect. */
#pragma once

#include "gateway/dialer/tenant.h"
#include "model/network/need.h"

/* DIALER_ASK and DIALER_LEAVE, for a route that the caller has checked. */
json_t *approvals_ask(const CallingGateway *caller, const Need *need, const char *approval_id,
                      const char *ticket, GError **error);
json_t *approvals_leave(const CallingGateway *caller, const char *approval_id, bool may_return,
                        GError **error);
/* Makes the sandbox's waiting requests ask again. */
void approvals_wake(const char *sandbox_id);

/* verdict_for_route, but a route that needs approval is denied unless it has just had one. */
Verdict approvals_judge(const CallingGateway *caller, const EgressRoute *route);
