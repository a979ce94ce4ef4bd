/* A client reads a sandbox's settings or its network policy, edits a part, and writes it whole.
 * With the ETag of what it read, it cannot undo a change that came between. */
#pragma once

#include "api/call.h"

char *etag_of(const json_t *json);
/* Of all that a PATCH can change. */
char *etag_of_settings(const Sandbox *sandbox);
/* In the value of an If-Match or If-None-Match. */
bool etag_is_listed(const char *header, const char *etag);

/* ERROR_PRECONDITION if the request has an If-Match that has neither of the sandbox's tags, or if
 * a change that is under way will outdate the one that it has. Inside the update's transaction. */
bool etag_check_if_match(const ApiCall *call, const Sandbox *sandbox, GError **error);
