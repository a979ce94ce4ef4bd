/* Answering requests that queue an operation. */
#pragma once

#include "api/call.h"
#include "control/operation/operation.h"

/* Runs inside the idempotency key's transaction. `sandbox` is NULL if the route names none. */
typedef Operation *(*OperationRequest)(const ApiCall *call, const Sandbox *sandbox, GError **error);

/* Makes the request, once for each Idempotency-Key, and answers 202 with the Accepted object. With
 * `Prefer: wait=N` it first waits that long for the operation. */
bool operations_accept(ApiCall *call, OperationRequest request, GError **error);
