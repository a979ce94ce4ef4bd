/* A workspace is all that one MCP session may touch: the sandboxes that it was given, and the
 * sandboxes and checkpoints that it has made. How it makes them is fixed at its start. */
#pragma once

#include "control/operation/lifecycle.h"

#define WORKSPACE_PREFIX "mcp_"
#define WORKSPACE_LIFETIME HOURS(24) /* since its last use */
#define WORKSPACE_SANDBOXES_MAX 16
#define WORKSPACE_CHECKPOINTS_MAX 64

typedef struct {
    json_t *create;  /* members of a sandbox's create request; NULL for the defaults */
    json_t *secrets; /* [{name, value, allowed_hosts}] for each sandbox that it makes; or NULL */
    json_t *given;   /* ids of sandboxes to use instead, the main one first; or NULL */
    bool keeps;      /* what it has made outlives it */
    const char *id;  /* NULL for a new one. A workspace that has it already stays as it is. */
} WorkspaceSpec;

typedef struct {
    const Caller *caller;
    const char *id;
} Workspace;

/* Returns the id. No sandbox is made until one is needed. */
char *workspace_open(const Caller *caller, const WorkspaceSpec *spec, GError **error);
/* Notes a use. One that has ended, or is another API key's, is ERROR_NOT_FOUND. */
bool workspace_touch(Workspace workspace, GError **error);
/* Deletes what it has made, unless that is to be kept. */
bool workspace_close(Workspace workspace, GError **error);
/* Closes those that have outlived their use. Use of a sandbox that would go with one counts too. */
bool workspace_expire(GError **error);

/* One of its sandboxes, ready for use. NULL means the main one, which is made if there is none;
 * *ret_is_new tells. */
Sandbox *workspace_sandbox(Workspace workspace, const char *id, bool *ret_is_new, GError **error);
/* Rows of {id}: its sandboxes that are running. */
json_t *workspace_running(Workspace workspace, GError **error);

/* These wait for the end, and return the id, and an array of the children's. */
char *workspace_checkpoint(Workspace workspace, const Sandbox *sandbox, const char *label,
                           GError **error);
json_t *workspace_fork(Workspace workspace, const Sandbox *sandbox, int64_t count, GError **error);
/* To one of its own checkpoints. Returns the id of the sandbox. */
char *workspace_rollback(Workspace workspace, const char *checkpoint, GError **error);
/* Of a sandbox that it has made, with the checkpoints of that; or of one checkpoint. */
bool workspace_delete(Workspace workspace, const char *id, GError **error);
