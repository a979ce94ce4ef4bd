/* Answering requests that queue an operation. */
#pragma once

#include "api/call.h"
#include "control/operation/operation.h"

/* Runs inside the idempotency key's transaction. `sandbox` is NULL if the route names none. */
typedef Operation *(*OperationRequest)(const ApiCall *call, const Sandbox *sandbox, GError **error);

/* Makes the request, once for each Idempotency-Key, and answers 202 with the Accepted object. With
 * `Prefer: wait=N` it first waits that long for the operation. */
bool operations_accept(ApiCall *call, OperationRequest request, GError **error);
/* The same for each sandbox that the selector matches, all or none: answers {results: [Accepted]}.
 */
bool operations_accept_each(ApiCall *call, const json_t *selector, OperationRequest request,
                            GError **error);
