/* What is kept of a sandbox that was made through E2B's API, beside the core's row. */
#pragma once

#include "control/sandbox/sandbox.h"

/* As the client gave them. */
typedef struct {
    const char *template;
    bool has_internet;
    json_t *network; /* or NULL */
} E2bSettings;

typedef struct {
    json_t *row;    /* owns what the members point to */
    const char *id; /* E2B's */
    E2bSettings settings;
    Sandbox *core;
} E2bSandbox;

void e2b_sandbox_free(E2bSandbox *sandbox);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(E2bSandbox, e2b_sandbox_free)

bool e2b_id_is_valid(const char *id);

/* Only these hooks write. A create and an update take the encoded settings as their data. A fork's
 * child gets its parent's settings, with an id of its own. */
#define E2B_HOOK_CREATE "e2b.create"
#define E2B_HOOK_FORK "e2b.fork"
#define E2B_HOOK_UPDATE "e2b.update"
json_t *e2b_settings_encode(const E2bSettings *settings, GError **error);
bool e2b_on_create(const char *sandbox_id, const json_t *data, GError **error);
bool e2b_on_fork(const char *sandbox_id, const json_t *data, GError **error);
bool e2b_on_update(const char *sandbox_id, const json_t *data, GError **error);

/* Our id for it, also once it has been deleted; empty if there is none. */
char *e2b_core_id(const char *id, GError **error);
/* Of any organization, by E2B's id or by ours. One that is gone, or going, is ERROR_NOT_FOUND. */
E2bSandbox *e2b_sandbox_load(const char *id, GError **error);
E2bSandbox *e2b_sandbox_load_by_core(const char *sandbox_id, GError **error);
/* Shows `visit` the caller's until it returns false. It starts after the one with
 * our id `after_id`, unless that is NULL. */
bool e2b_sandbox_each(const Caller *caller, const char *after_id, bool is_oldest_first,
                      bool (*visit)(const E2bSandbox *sandbox, void *data), void *data,
                      GError **error);
