/* Idempotency keys for requests that change a guest's files. Such a request waits for the guest, so
 * it cannot run inside a transaction as idempotency_run has it. */
#pragma once

#include "control/operation/idempotency.h"

#define FILE_KEY_LIFETIME MINUTES(10) /* since its last use */

typedef struct {
    const char *sandbox_id;
    const char *scope; /* the route */
    const char *key;
    const json_t *request; /* all that must be the same in a repeat */
    bool always_runs;      /* the key is only bound to the request */
} FileKey;

/* A repeat waits for the first to end, and for a minute after that gets its result. Later, or after
 * a failure, it runs again. Another request under the key is ERROR_IDEMPOTENCY_CONFLICT. */
json_t *files_run_keyed(const FileKey *key, IdempotentFunc run, void *data, GError **error);
