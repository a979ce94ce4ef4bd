/* Operations: rows that say what is to happen to a sandbox. runner.h carries them out.
 *
 *   queued -> running -> succeeded, failed or canceled
 *
 * - A sandbox's operations have consecutive positions, and run one at a time in that order. So
 *   those that are complete come first, and the next one gives the state that clients see.
 * - The row is durable before the client hears of it. After a crash, one that was running is run
 *   again from its start.
 * - It completes in the transaction that stores its outcome in the sandbox's row.
 * - The snapshot that it names is not collected until then. */
#pragma once

#include "base/clock.h"
#include "base/public_error.h"
#include "control/sandbox/sandbox.h"

/* On the bus, by sandbox id: it has a new operation. */
#define TOPIC_QUEUED "queued"

/* A hook of hook.h, by its name. All zeros: none. */
typedef struct {
    const char *name;
    json_t *data; /* or NULL */
} Hook;

/* What a verb needs besides its sandbox. It is stored as it is, so it never holds a secret. */
typedef struct {
    /* create; an update has only the shape's memory and disk */
    Source source;
    SandboxSpec spec;
    json_t *refusal; /* why it must fail, as error_to_json */
    /* update: what is NULL or 0 stays as it is */
    json_t *network_policy, *metadata, *idle_policy;
    int64_t vcpu;
    /* fork */
    json_t *children; /* their ids */
    json_t *names;    /* theirs, or NULL */
    json_t *lifetime; /* in place of the parent's, or NULL */
    /* update and fork */
    const char *user_id; /* who asked */
    Hook hook;
    /* checkpoint */
    const char *label;
    /* checkpoint and commit */
    bool is_disk_only;
    /* commit */
    const char *target_template;
    bool keeps_env;
    /* rollback */
    bool restarts;
    /* For one that no client asked for. */
    const char *reason;  /* idleness or memory pressure */
    SandboxState target; /* that an idle step leads to */
    bool is_move;        /* see moves.h */
} OperationParams;

/* A copy of its row, which owns what the members point to. */
typedef struct {
    json_t *row;
    const char *id, *organization_id, *sandbox_id;
    int64_t position; /* among the sandbox's, from 1 */
    Verb verb;
    const char *state;       /* queued, running, succeeded, failed or canceled */
    const char *snapshot_id; /* or NULL. It is not collected before the operation is complete. */
    OperationParams params;  /* all zeros once it is complete */
    json_t *events;          /* [{type, at, [message]}] */
    json_t *result;          /* once it has succeeded */
    json_t *error;           /* once it has failed or been canceled; as error_to_json */
    json_t *phases;          /* {name: microseconds}, once complete */
    int64_t created_at, started_at, completed_at, updated_at; /* 0 until then */
} Operation;

void operation_free(Operation *operation);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Operation, operation_free)

/* Puts it behind the sandbox's others, durably unless the caller's transaction is lazy.
 * `params` and `snapshot_id` may be NULL. A deleted sandbox is ERROR_NOT_FOUND. */
Operation *operation_enqueue(const char *sandbox_id, Verb verb, const OperationParams *params,
                             const char *snapshot_id, GError **error);
/* The first, in the transaction that inserts the sandbox with an operation_count of 1. */
Operation *operation_enqueue_create(const Sandbox *sandbox, const OperationParams *params,
                                    GError **error);

/* For a client: a malformed id is ERROR_INVALID; a foreign one, ERROR_NOT_FOUND. */
Operation *operation_get(const Caller *caller, const char *id, GError **error);
/* Of Operation, in order: the sandbox's from `position` on, or those that are not complete. */
GPtrArray *operation_list_from(const char *sandbox_id, int64_t position, GError **error);
GPtrArray *operation_list_pending(const char *sandbox_id, GError **error);
/* Of Operation, newest first. `before_id` is NULL for the start, and `verb` for any. */
GPtrArray *operation_list(const Caller *caller, const char *verb, const char *before_id,
                          int64_t limit, GError **error);

/* The operation as it is when it completes, or at the deadline. */
Operation *operation_wait(const char *id, Deadline deadline, GError **error);
/* Waits, and is true if it succeeded. Else sets its error, or ERROR_TIMEOUT. */
bool operation_wait_success(const char *id, Deadline deadline, GError **error);

/* For the runner, inside a transaction. Each adds an event; `message` may be NULL. */
bool operation_mark_running(Operation *operation, const char *event, const char *message,
                            GError **error);
typedef struct {
    const json_t *result; /* or NULL, with `failure` */
    const GError *failure;
    bool is_canceled;
    const json_t *phases;
} OperationOutcome;
bool operation_complete(Operation *operation, const OperationOutcome *outcome, GError **error);
