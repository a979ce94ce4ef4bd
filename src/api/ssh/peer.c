#include "api/ssh/peer.h"

#include "base/cleanup.h"

#include <poll.h>
#include <sys/eventfd.h>

static GMutex lock;
/* Of int64_t. Channels are by sandbox id, and bytes by organization id too. */
static GHashTable *channel_counts, *held_sizes;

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

/* Returns the new total. The caller holds the lock. */
static int64_t add_to_total(GHashTable **totals, const char *id, int64_t change)
{
    if (!*totals)
        *totals = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    const int64_t *before = g_hash_table_lookup(*totals, id);
    int64_t total = (before ? *before : 0) + change;
    if (total == 0)
        g_hash_table_remove(*totals, id);
    else
        g_hash_table_insert(*totals, g_strdup(id), g_memdup2(&total, sizeof total));
    return total;
}

bool peer_reserve(const Peer *peer, GError **error)
{
    SCOPE_LOCK(&lock);
    if (add_to_total(&channel_counts, peer->sandbox_id, 1) <= SSH_CHANNELS_MAX)
        return true;
    add_to_total(&channel_counts, peer->sandbox_id, -1);
    return fail(error, ERROR_RATE_LIMITED, "the sandbox has %d SSH channels already",
                SSH_CHANNELS_MAX);
}

void peer_release(const Peer *peer)
{
    SCOPE_LOCK(&lock);
    add_to_total(&channel_counts, peer->sandbox_id, -1);
}

static void count_held(Peer *peer, const char *owner, const char *id, int max_mib, int64_t change)
{
    SCOPE_LOCK(&lock);
    if (add_to_total(&held_sizes, id, change) > (int64_t)max_mib << 20 && change > 0)
        peer_fail(peer,
                  g_error_new(SPACE_ERROR, ERROR_RATE_LIMITED,
                              "the %s's SSH channels hold over %d MiB of input", owner, max_mib));
}

void peer_count_held(Peer *peer, int64_t change)
{
    if (change == 0)
        return;
    count_held(peer, "sandbox", peer->sandbox_id, SSH_HELD_BY_SANDBOX_MIB, change);
    count_held(peer, "organization", peer->call->caller.organization_id,
               SSH_HELD_BY_ORGANIZATION_MIB, change);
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
