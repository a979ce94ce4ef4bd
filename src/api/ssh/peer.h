/* One client's SSH connection, as all of its parts see it.
 *
 * libssh is for one thread, and here it never blocks. So one loop (server.c) makes every call to
 * it, and whatever waits for the guest is a Task on a thread of its own. Any call to libssh may
 * read packets, and so change any channel. */
#pragma once

#include "api/call.h"

#include <libssh/libssh.h>

#define SSH_CHANNELS_MAX 512 /* of one sandbox, with its listeners */
/* What channels hold of their clients' input and variables. */
#define SSH_HELD_BY_SANDBOX_MIB 256
#define SSH_HELD_BY_ORGANIZATION_MIB 1024

typedef struct {
    const ApiCall *call;
    const char *sandbox_id;
    char *user; /* NULL for the sandbox's default */
    ssh_session ssh;
    int doorbell;  /* an eventfd that wakes the loop */
    GArray *waits; /* of struct pollfd: what the loop sleeps on next */
    GError *fault; /* ends the connection */
} Peer;

void peer_wait_for(Peer *peer, int fd, short events);
/* From any thread. */
void peer_wake(const Peer *peer);
/* Takes `error`. The first one is told to the client. */
void peer_fail(Peer *peer, GError *error);

/* Counts one towards SSH_CHANNELS_MAX, until peer_release. */
bool peer_reserve(const Peer *peer, GError **error);
void peer_release(const Peer *peer);
/* Counts bytes that are held already, or, if `change` is negative, no longer. Past a limit the
 * connection ends. */
void peer_count_held(Peer *peer, int64_t change);

/* Starts as {0}. */
typedef struct {
    const Peer *peer;
    bool (*run)(void *data, GError **error);
    void *data;
    GThread *thread;
    GError *error;
    _Atomic bool has_ended; /* then the loop is woken, and may read `error` and the results */
} Task;

void task_start(Task *task, const Peer *peer, bool (*run)(void *data, GError **error), void *data);
/* Waits for it. */
void task_done(Task *task);
static inline bool task_is_running(const Task *task)
{
    return task->run && !task->has_ended;
}
