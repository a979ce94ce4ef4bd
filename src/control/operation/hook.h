/* A front end's own data about a sandbox is written by a hook, inside the transaction that stores
 * the core's change, so a crash leaves both or neither. An operation keeps its hook by name, since
 * another process may finish it. */
#pragma once

#include "base/json.h"

/* All zeros: none. */
typedef struct {
    const char *name; /* in hook.c's table */
    json_t *data;     /* or NULL */
} Hook;

/* NULL for none. */
json_t *hook_to_json(Hook hook);
Hook hook_from_json(const json_t *json);
bool hook_run(Hook hook, const char *sandbox_id, GError **error);
