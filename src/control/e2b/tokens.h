/* The tokens of an E2B sandbox. Each API key gets a pair of its own, which ends with that key; see
 * issuer.h. They are sealed, not hashed, since a signed URL is checked with the token itself. */
#pragma once

#include "control/tenancy/auth.h"

#define E2B_TOKEN_SIZE 65

typedef struct {
    char envd[E2B_TOKEN_SIZE], traffic[E2B_TOKEN_SIZE];
} E2bTokens;

/* Finds or makes the caller's. It may be called in a transaction. */
bool e2b_tokens_issue(const Caller *caller, const char *sandbox_id, E2bTokens *ret, GError **error);

typedef bool (*E2bTokenTest)(const E2bTokens *tokens, const void *data);

/* Lets the request in if a valid pair of the sandbox passes `test`. Else it fails with `code` and
 * `refusal`. */
bool e2b_tokens_admit(const char *sandbox_id, E2bTokenTest test, const void *data, ErrorCode code,
                      const char *refusal, GError **error);
/* The id of the sandbox that has such a pair, or ERROR_NOT_FOUND. */
char *e2b_tokens_search(E2bTokenTest test, const void *data, GError **error);
