#include "api/ssh/peer.h"

#include "base/cleanup.h"

#include <poll.h>
#include <sys/eventfd.h>

static GMutex lock;
static GHashTable *counts; /* by sandbox id */

void peer_wait_for(Peer *peer, int fd, short events)
{
    struct pollfd wait = {fd, events};
    g_array_append_val(peer->waits, wait);
}

void peer_wake(const Peer *peer)
{
    eventfd_write(peer->doorbell, 1);
}

void peer_fail(Peer *peer, GError *error)
{
    g_propagate_error(peer->fault ? NULL : &peer->fault, error);
}

static bool add_to_count(const char *sandbox_id, int change)
{
    SCOPE_LOCK(&lock);
    if (!counts)
        counts = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    int count = GPOINTER_TO_INT(g_hash_table_lookup(counts, sandbox_id)) + change;
    if (count > SSH_CHANNELS_MAX)
        return false;
    if (count == 0)
        g_hash_table_remove(counts, sandbox_id);
    else
        g_hash_table_insert(counts, g_strdup(sandbox_id), GINT_TO_POINTER(count));
    return true;
}

bool peer_reserve(const Peer *peer, GError **error)
{
    return add_to_count(peer->sandbox_id, 1) ||
           fail(error, ERROR_RATE_LIMITED, "the sandbox has %d SSH channels already",
                SSH_CHANNELS_MAX);
}

void peer_release(const Peer *peer)
{
    add_to_count(peer->sandbox_id, -1);
}

static void *run_task(void *data)
{
    Task *task = data;
    task->run(task->data, &task->error);
    task->has_ended = true;
    peer_wake(task->peer);
    return NULL;
}

void task_start(Task *task, const Peer *peer, bool (*run)(void *data, GError **error), void *data)
{
    task->peer = peer;
    task->run = run;
    task->data = data;
    g_autoptr(GError) cause = NULL;
    task->thread = g_thread_try_new("ssh", run_task, task, &cause);
    if (task->thread)
        return;
    task->error = g_steal_pointer(&cause);
    task->has_ended = true;
    peer_wake(peer);
}

void task_done(Task *task)
{
    if (task->thread)
        g_thread_join(g_steal_pointer(&task->thread));
    g_clear_error(&task->error);
}
