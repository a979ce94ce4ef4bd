/* A sandbox, as E2B's clients see it. */
#pragma once

#include "api/call.h"
#include "control/e2b/record.h"

/* The caller's that {id} names. */
E2bSandbox *e2b_sandbox_of(const ApiCall *call, GError **error);

/* As the client sees it: running, or else paused. */
bool e2b_sandbox_is_running(const E2bSandbox *sandbox);
/* Whether ports may go without a token, for one who comes the way that `request` did. */
bool e2b_allows_public_ports(const HttpHead *request);
bool e2b_sandbox_is_public(const E2bSandbox *sandbox, const HttpHead *request);

/* E2B_SANDBOX_ID and its kin, but for those that the sandbox's own variables set. They are not
 * stored with those, which a fork or a snapshot would inherit. */
json_t *e2b_sandbox_identity_variables(const E2bSandbox *sandbox, GError **error);

/* E2B's Sandbox, with the caller's tokens; and its Detail, without them. */
json_t *e2b_sandbox_to_json(const E2bSandbox *sandbox, const ApiCall *call, GError **error);
json_t *e2b_sandbox_to_detail(const E2bSandbox *sandbox);
