#include "worker/housekeeping.h"

#include "base/cleanup.h"
#include "base/thread.h"
#include "worker/template/base.h"

/* Lets the reply go out, and a burst of deletes be cleared in one go. */
#define KICK_DELAY MILLISECONDS(20)

static Wakeup kick;
static bool collects_snapshots;
static GMutex lock;
static GQueue killed = G_QUEUE_INIT;

void housekeeping_kick(void)
{
    wakeup_send(&kick);
}

void housekeeping_reap(Vm *vm)
{
    if (vm) {
        jail_kill(vm->jail);
        SCOPE_LOCK(&lock);
        g_queue_push_tail(&killed, vm);
    }
    housekeeping_kick();
}

static Vm *next_killed(void)
{
    SCOPE_LOCK(&lock);
    return g_queue_pop_head(&killed);
}

void housekeeping_finish_reaping(void)
{
    static GMutex reaping;
    SCOPE_LOCK(&reaping);
    for (Vm *vm; (vm = next_killed());)
        vm_free(vm);
}

static void *run(G_GNUC_UNUSED void *data)
{
    while (wakeup_wait(&kick, DEADLINE_NEVER)) {
        g_usleep(KICK_DELAY);
        housekeeping_finish_reaping();
        if (collects_snapshots) {
            bases_collect();
            snapshots_collect();
        }
        storage_empty_trash();
    }
    return NULL;
}

bool housekeeping_start(bool collects, GError **error)
{
    collects_snapshots = collects;
    housekeeping_kick();
    return thread_start("housekeeping", run, NULL, error);
}
