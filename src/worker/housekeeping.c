#include "worker/housekeeping.h"

#include "base/cleanup.h"
#include "base/thread.h"
#include "worker/capacity.h"
#include "worker/disk_guard.h"
#include "worker/events.h"
#include "worker/snapshot/snapshot.h"
#include "worker/template/base.h"
#include "worker/warm/pool.h"

#define TICK SECONDS(1)
/* Lets the reply go out, and a burst of deletes be cleared in one go. */
#define KICK_DELAY MILLISECONDS(20)

static GMutex lock;
static GCond kicked;
static bool is_kicked;
static bool collects_snapshots;
static GQueue unburied = G_QUEUE_INIT;

void housekeeping_kick(void)
{
    SCOPE_LOCK(&lock);
    is_kicked = true;
    g_cond_signal(&kicked);
}

void housekeeping_bury(Vm *vm)
{
    if (vm) {
        jail_kill(vm->jail);
        SCOPE_LOCK(&lock);
        g_queue_push_tail(&unburied, vm);
    }
    housekeeping_kick();
}

static Vm *next_unburied(void)
{
    SCOPE_LOCK(&lock);
    return g_queue_pop_head(&unburied);
}

void housekeeping_finish_burials(void)
{
    static GMutex burying;
    SCOPE_LOCK(&burying);
    for (Vm *vm; (vm = next_unburied());)
        vm_free(vm);
}

static bool await_kick(Deadline deadline)
{
    SCOPE_LOCK(&lock);
    while (!is_kicked && g_cond_wait_until(&kicked, &lock, deadline))
        ;
    bool was_kicked = is_kicked;
    is_kicked = false;
    return was_kicked;
}

static void clear_away(void)
{
    housekeeping_finish_burials();
    if (collects_snapshots) {
        bases_collect();
        snapshots_collect();
    }
    storage_empty_trash();
}

static void look_after_host(void)
{
    capacity_measure();
    warm_tend();
    if (capacity_has_headroom(1))
        return;
    warm_give_way();
    if (!capacity_has_headroom(1))
        events_publish(json_pack("{s:s}", "type", "memory_pressure"));
}

static void *run(G_GNUC_UNUSED void *data)
{
    for (Deadline next_tick = 0;;) {
        if (await_kick(next_tick)) {
            g_usleep(KICK_DELAY);
            clear_away();
        }
        if (deadline_poll_ms(next_tick) == 0) {
            look_after_host();
            next_tick = deadline_in(TICK);
        }
    }
    return NULL;
}

bool housekeeping_start(bool collects, GError **error)
{
    collects_snapshots = collects;
    housekeeping_kick();
    return storage_start_growing(error) && disk_guard_start(error) &&
           thread_start("housekeeping", run, NULL, error);
}
