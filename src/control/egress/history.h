/* What the audit log says that a sandbox needs: its denials, and the policy that would do. */
#pragma once

#include "control/sandbox/sandbox.h"

#define DENIALS_MAX 20

typedef struct {
    char *what;         /* for people: a destination, or a request */
    char *reason;       /* as in the audit log */
    char *detail;       /* may be NULL */
    const char *option; /* of the CLI, that would allow it; or NULL */
    char *value;        /* of the option */
} Denial;

/* Of Denial, oldest first and each once: the last DENIALS_MAX, and one more if there are more. */
GPtrArray *history_denials(const Caller *caller, const char *sandbox_id, int64_t since,
                           GError **error);

/* The narrowest policy that covers what it did, and what it was denied for want of a rule.
 * *ret_is_whole says that all of its records were read. */
json_t *history_suggest_policy(const Caller *caller, const Sandbox *sandbox, bool *ret_is_whole,
                               GError **error);
