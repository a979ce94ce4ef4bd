/* Idempotency keys: a repeated request gets the first one's answer, for 24 hours. */
#pragma once

#include "store/store.h"

typedef struct {
    const char *organization_id;
    const char *scope; /* method and route */
    const char *key;
    const json_t *request; /* all that must be the same in a repeat */
    StoreDurability durability;
    bool stays_in_organization; /* see store_begin_in */
} IdempotencyKey;

typedef json_t *(*IdempotentFunc)(void *data, GError **error);

/* The first time, calls `run` inside a transaction that also stores its result, sealed. Later,
 * returns that result. A failure stores nothing. Another request under the same key is
 * ERROR_IDEMPOTENCY_CONFLICT. `ret_is_replay` may be NULL. */
json_t *idempotency_run(const IdempotencyKey *key, IdempotentFunc run, void *data,
                        bool *ret_is_replay, GError **error);
