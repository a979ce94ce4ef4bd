/* A container: a sandbox, and in it a service that is the main process.
 *
 *     created -> running <-> paused
 *                  |  ^
 *                  v  |
 *                 exited          any of them -> removed
 *
 * The VM runs from the create on. When the main process exits, the guest's other processes are
 * killed; a minute later the sandbox is suspended, and it wakes for logs, copies and a start.
 *
 * The server has all that must last: the container's *record* is its sandbox's annotations, and the
 * guest knows how the main process fares. The adapter's table is made from those when it starts.
 *
 * `transition` is held through each change of state, with its requests to the server. `lock` is
 * held only for a moment, and is taken after it. Each change is followed by a notification. */
#pragma once

#include "docker/call.h"
#include "docker/container/backlog.h"
#include "docker/container/spec.h"
#include "docker/notifier.h"

#define MAIN_SERVICE "main"
#define MAIN_SERVICE_ROUTE "/services/" MAIN_SERVICE
#define MAIN_PROCESS "svc_" MAIN_SERVICE

/* Records hold these numbers. */
typedef enum {
    CONTAINER_CREATED,
    CONTAINER_RUNNING,
    CONTAINER_PAUSED,
    CONTAINER_EXITED,
    CONTAINER_REMOVED,
} ContainerStatus;

/* What changes. Its JSON values are replaced, never edited, so a copy can share them. */
typedef struct {
    int64_t status; /* a ContainerStatus */
    json_t *name;
    json_t *ports;    /* the map of those that are published now; see ports.h */
    json_t *networks; /* Docker's endpoints, by the network's name */
    int64_t started_at, finished_at;
    int64_t exit_code; /* of the last run, or of a start that failed */
    bool is_oom_killed;
    json_t *failure;    /* why the last start failed; or NULL */
    int64_t exit_count; /* in this adapter's time */
} ContainerState;

void container_state_clear(ContainerState *state);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ContainerState, container_state_clear)
/* Running or paused. */
bool container_state_is_up(const ContainerState *state);
const char *container_state_name(const ContainerState *state);

typedef struct {
    /* These never change. */
    const DockerSettings *settings;
    char *id, *sandbox_id;
    ContainerSpec *spec;
    bool is_unverified; /* another API key wrote its record; see record.h */
    Backlog *backlog;
    Notifier changes; /* of the state and of the backlog */

    GMutex transition;
    GPtrArray *folders, *forwards; /* of the binds and the ports that are served now */
    char *policy_digest;           /* of the sandbox's network policy */
    bool has_service;
    bool lacks_output;   /* the guest has output that the backlog has not had */
    int64_t position;    /* in that output; while the container is up, the watching thread's */
    int restarts_wanted; /* so many restarts are under way, and an exit must not remove it */

    GMutex lock;
    ContainerState state;   /* to change it, hold both locks */
    RemoteProcess *process; /* the same; NULL unless it is up */
    char *health;           /* as it was last seen */
} Container;

/* Takes `spec`. */
Container *container_new(const DockerSettings *settings, const char *sandbox_id,
                         ContainerSpec *spec, const char *name);
Container *container_ref(Container *container);
void container_unref(Container *container);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Container, container_unref)

ContainerState container_state(Container *container);
/* Takes `value`, and puts it in a JSON member of the container's state. */
void container_set(Container *container, json_t **member, json_t *value);
void container_set_status(Container *container, ContainerStatus status);
/* NULL unless it is up. */
RemoteProcess *container_process(Container *container);
/* These fail in Docker's words. The first needs `transition`. */
bool container_check_present(const Container *container, GError **error);
bool container_check_running(Container *container, GError **error);
/* Takes `more`, an object of further attributes; it may be NULL. */
void container_event(Container *container, const char *action, json_t *more);

/* ---- The table. */

/* Keeps the name for the caller, who then gives it to a container or releases it. */
bool container_name_reserve(const char *name, GError **error);
void container_name_release(const char *name);
/* Under the name in its state, which must be reserved. */
void containers_add(Container *container);

/* By id, name, or the start of an id. */
Container *container_find(const char *text, GError **error);
/* Of Container, newest first. */
GPtrArray *containers_list(void);
