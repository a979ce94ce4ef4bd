/* Signed URLs for /files. A signature is a hash of the request and the sandbox's envd token. */
#pragma once

#include "api/e2b/sandbox.h"

/* A signature that is missing, wrong or expired is ERROR_UNAUTHORIZED. */
bool signature_check(const HttpHead *request, const E2bSandbox *sandbox, GError **error);
/* With one address for all sandboxes, nothing else in such a request tells which it is for. */
E2bSandbox *signature_find_sandbox(const HttpHead *request, GError **error);
