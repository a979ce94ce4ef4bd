/* What clients may ask for, whichever API they speak. Each checks the request and queues an
 * operation, inside the caller's transaction if there is one. None waits. */
#pragma once

#include "control/operation/operation.h"
#include "control/sandbox/clocks.h"
#include "control/template/template.h"

typedef struct {
    const Release *release; /* one that is at hand, in place of the spec's template */
    Hook hook;              /* runs as the row is made */
} CreateOptions;

/* A template that is not there fails the operation, and a create that fails leaves no sandbox.
 * `options` may be NULL. */
Operation *lifecycle_create(const Caller *caller, const SandboxSpec *spec,
                            const CreateOptions *options, GError **error);

/* For the verbs that need no more said: delete, and pause to kill. A wake may be answered with one
 * that is waiting already. */
Operation *lifecycle_act(const Sandbox *sandbox, Verb verb, GError **error);

/* What is NULL or 0 stays as it is. */
typedef struct {
    json_t *metadata;
    Shape resources;
    const IdlePolicy *idle_policy;
    json_t *network_policy; /* from network_admit, and through network_check_change */
    const char *user_id;    /* who wrote network_policy; NULL if it is the template's */
    Hook hook;              /* runs as the change is recorded */
} SandboxChange;

Operation *lifecycle_update(const Sandbox *sandbox, const SandboxChange *change, GError **error);
/* The idle policy that the sandbox would have had if its create had named none. */
IdlePolicy lifecycle_inherited_idle_policy(const Sandbox *sandbox);

/* `label` may be NULL. The operation's snapshot_id is that of the new snapshot. */
Operation *lifecycle_checkpoint(const Sandbox *sandbox, const char *label, bool is_disk_only,
                                GError **error);
/* To the snapshot that snapshot_find gives. */
Operation *lifecycle_rollback(const Sandbox *sandbox, const char *snapshot, bool restarts,
                              GError **error);

typedef struct {
    const char *template; /* name or name:tag; it is made if there is none */
    bool has_memory;
    bool keeps_env; /* the variables of the sandbox's create, besides those of its template */
} CommitSpec;

/* Makes a release of the sandbox as it is. The result has `template`, which is name@digest. */
Operation *lifecycle_commit(const Sandbox *sandbox, const CommitSpec *spec, GError **error);

#define FORK_COUNT_MAX 100
typedef struct {
    int64_t count;
    const char *user_id; /* who asks; the children get none of the secrets of anyone else */
    /* The rest is optional. */
    const int64_t *lifetime; /* in place of the parent's; it counts from the fork's end */
    Hook hook;               /* runs as each child's row is made */
    json_t *names;           /* a string for each child */
} ForkSpec;

/* The result is {type: "fork", results: [{sandbox_id} or {error: as error_to_json}]}. The operation
 * fails if no child could be made. */
Operation *lifecycle_fork(const Sandbox *sandbox, const ForkSpec *spec, GError **error);
