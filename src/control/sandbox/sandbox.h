/* Sandboxes as the store has them. Only this folder writes their rows: clocks.h the times, and
 * placement.h the place in a cluster. Clients change a sandbox through operation/lifecycle.h. */
#pragma once

#include "control/tenancy/auth.h"
#include "rpc/sandbox_call.h"

/* On the bus, by sandbox id: its state or one of its operations has changed. */
#define TOPIC_SANDBOX "sandbox"
/* The same for any sandbox, by organization id. */
#define TOPIC_CREATED "created" /* by id, in place of TOPIC_QUEUED for a create */
#define TOPIC_SANDBOXES "sandboxes"

/* Reasons of our own. The worker's are in worker_methods.h. */
#define REASON_IDLE "idle"
#define REASON_MEMORY_PRESSURE "memory_pressure"
#define REASON_DISK_PRESSURE "disk_pressure"
#define REASON_HOST_SHUTDOWN "host_shutdown"
#define REASON_WORKER_LOST "worker_lost"

/* An expiry's clock that starts afresh gives at least this long. */
#define EXPIRY_RENEWAL_MIN MINUTES(5)

/* When it was last reached, and when a command last began, and was last known to run. */
typedef struct {
    int64_t access_at, command_started_at, command_at;
} Activity;

/* See operation/moves.h. On one host it is all zeros. */
typedef struct {
    int64_t generation;        /* rises each time that it is given to another worker */
    const char *archive_id;    /* its last */
    bool is_archived;          /* that archive is its present state */
    const char *arriving_from; /* the archive or snapshot that its worker has yet to import */
    const char *left_node_id;  /* has the old copy until then */
} Placement;

typedef struct {
    json_t *row; /* owns what the members point to */
    const char *id, *organization_id, *user_id;
    /* With the template's name and defaults filled in. Its `env` is NULL: see sandbox_env. */
    SandboxSpec spec;
    IdlePolicy idle_policy; /* what spec.idle_policy points to */
    const char *env_sealed;
    const char *services_sealed; /* see service/service.h */

    /* Where it came from. Each may be NULL. */
    const char *parent_id; /* the sandbox that it is a fork or a checkpoint of */
    const char *source_snapshot_id, *template_digest, *default_user, *workdir;
    json_t *template_idle_policy, *template_network_policy;

    SandboxState state;   /* as clients see it */
    SandboxState settled; /* the last resting state; STATE_CREATING before the first */
    Verb pending_verb;    /* of its first operation that is not complete */
    const char *reason;   /* why it came to rest there unasked, or NULL */
    int64_t operation_count, network_revision;
    int64_t trusting_epoch; /* of the VMM whose guest got the root CA */
    Activity activity;
    int64_t cpu_at;     /* when the guest was last seen at work */
    int64_t expires_at; /* 0 while the expiry's clock is stopped */
    int64_t discard_at; /* 0 unless the expiry's retention is running */
    int64_t created_at, updated_at;

    const char *node_id;
    Placement placement;
    const char *runtime, *accelerator; /* NULL until it has been made */
    Shape shape;                       /* as it is; spec.resources is as asked for */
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
typedef struct {
    const char *name;       /* or NULL */
    const json_t *selector; /* or NULL. Some that it does not match may be listed too */
} SandboxSearch;
GPtrArray *sandbox_search(const Caller *caller, SandboxSearch search, const char *before_id,
                          int64_t limit, GError **error);
GPtrArray *sandbox_list_oldest_first(const Caller *caller, const char *after_id, int64_t limit,
                                     GError **error);

/* What its commands inherit: the template's variables, overridden by those of the create. */
json_t *sandbox_env(const Sandbox *sandbox, GError **error);
/* True if its owner left it running, and we suspended it for our own sake. That must not show. */
bool sandbox_is_set_aside(const Sandbox *sandbox);

/* What a worker keeps of it, so that operation/recovery.h can make its row again. */
json_t *sandbox_provenance(const Sandbox *sandbox);
extern const Codec sandbox_provenance_codec;

/* These run inside a transaction. */

/* In the state `creating`. */
bool sandbox_insert(const Sandbox *sandbox, GError **error);
/* Records where a locked sandbox has come to rest. Coming to run restarts its idle clocks. */
bool sandbox_settle(const Sandbox *sandbox, const SandboxStatus *status, GError **error);
/* Stores the metadata, resources and idle policy of `spec`. */
bool sandbox_update(const char *id, const SandboxSpec *spec, GError **error);
/* Does nothing if the store has that revision or a later one. */
bool sandbox_set_network(const char *id, PolicyRevision network, GError **error);
bool sandbox_set_services(const char *id, const char *sealed, GError **error);
bool sandbox_set_trusting_epoch(const char *id, int64_t epoch, GError **error);
/* Counts a new operation: returns {organization_id, operation_count}. */
json_t *sandbox_count_operation(const char *id, GError **error);
/* Removes the rows of some that were deleted before `horizon`, and returns {id} for each. A row
 * stays while it links a child or a checkpoint to further ancestors, for rollbacks. */
json_t *sandbox_forget_deleted(int64_t horizon, int64_t limit, GError **error);

/* The not-running conflict, which says how to wake it. Returns false. */
bool sandbox_fail_not_running(const Sandbox *sandbox, GError **error);
