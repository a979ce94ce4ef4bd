#pragma once

#include "api/call.h"

/* ERROR_PRECONDITION if the request has an If-Match that is not the ETag of the sandbox's policy,
 * or another change to that is under way. */
bool network_check_if_match(const ApiCall *call, const Sandbox *sandbox, GError **error);
