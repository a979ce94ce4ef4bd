/* What E2B's daemon in the guest offers. Here the api serves it, through the agent. */
#pragma once

#include "api/e2b/sandbox.h"

#define ENVD_TOKEN_HEADER "X-Access-Token"

/* Checks the client's right first. After a failure the caller responds, unless has_responded. */
bool envd_serve(HttpExchange *exchange, const E2bSandbox *sandbox, GError **error);
bool envd_check_token(const HttpHead *request, const E2bSandbox *sandbox, GError **error);
/* In constant time. `given` may be NULL. */
bool tokens_are_equal(const char *given, const char *expected);

/* What a command would get now. */
json_t *envd_variables(const E2bSandbox *sandbox, GError **error);

/* GET and POST /files. */
bool envd_serve_files(HttpExchange *exchange, const char *sandbox_id, GError **error);
/* For a signed URL. With one address for all sandboxes, nothing else in the request tells which it
 * is for. */
E2bSandbox *envd_find_signed_sandbox(const HttpHead *request, GError **error);
