/* Sandboxes as the store has them. Clients change them through lifecycle.h. */
#pragma once

#include "control/tenancy/auth.h"
#include "model/fields.h"
#include "model/idle_policy.h"

/* On the bus, by sandbox id: its state or one of its operations has changed. */
#define TOPIC_SANDBOX "sandbox"
/* The same for any sandbox, by organization id. */
#define TOPIC_SANDBOXES "sandboxes"

/* Reasons of our own. The worker's are in worker_methods.h. */
#define REASON_IDLE "idle"
#define REASON_MEMORY_PRESSURE "memory_pressure"
#define REASON_DISK_PRESSURE "disk_pressure"
#define REASON_HOST_SHUTDOWN "host_shutdown"

/* A copy of its row, which owns what the members point to. */
typedef struct {
    json_t *row;
    const char *id, *organization_id, *user_id, *node_id;
    const char *name;      /* or NULL */
    const char *parent_id; /* the sandbox that it is a fork or a snapshot of, or NULL */
    SandboxState state;    /* as clients see it */
    SandboxState settled;  /* the last resting state; STATE_CREATING before the first */
    const char *reason;    /* why it came to rest there unasked, or NULL */
    const char *template, *template_digest;
    const char *runtime, *accelerator;  /* NULL until it has been made */
    const char *default_user, *workdir; /* the template's, or NULL */
    Shape resources;                    /* as asked for */
    Shape shape;                        /* as it is */
    json_t *metadata;
    int64_t created_at, updated_at;
} Sandbox;

void sandbox_free(Sandbox *sandbox);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Sandbox, sandbox_free)

/* For a client: a malformed id is ERROR_INVALID; a deleted or foreign one, ERROR_NOT_FOUND. */
Sandbox *sandbox_get(const Caller *caller, const char *id, GError **error);
/* For ourselves: of any organization, and deleted ones too until they are forgotten. */
Sandbox *sandbox_load(const char *id, GError **error);
/* The same, inside a transaction, which it keeps others from changing the sandbox for. */
Sandbox *sandbox_lock(const char *id, GError **error);
/* Of Sandbox, newest first. `before_id` is NULL for the start. */
GPtrArray *sandbox_list(const Caller *caller, const char *before_id, int64_t limit, GError **error);
GPtrArray *sandbox_list_oldest_first(const Caller *caller, const char *after_id, int64_t limit,
                                     GError **error);

/* What its commands inherit: the template's variables, overridden by those of the create. */
json_t *sandbox_env(const Sandbox *sandbox, GError **error);
IdlePolicy sandbox_idle_policy(const Sandbox *sandbox);
/* True if its owner left it running, and we suspended it for our own sake. That must not show. */
bool sandbox_is_set_aside(const Sandbox *sandbox);

/* Asks its worker, with the parameters {sandbox_id}. */
json_t *sandbox_call(const Sandbox *sandbox, const char *method, GError **error);
/* Records where a locked sandbox has come to rest. `status`, the worker's, and `reason` may be
 * NULL. Coming to run restarts its idle clocks. */
bool sandbox_settle(const Sandbox *sandbox, SandboxState state, const json_t *status,
                    const char *reason, GError **error);

/* The not-running conflict, which says how to wake it. Returns false. */
bool sandbox_fail_not_running(const Sandbox *sandbox, GError **error);
