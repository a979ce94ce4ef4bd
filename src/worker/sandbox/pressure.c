#include "worker/sandbox/pressure.h"

#include "base/file.h"
#include "base/log.h"
#include "base/thread.h"
#include "worker/sandbox/capacity.h"
#include "worker/sandbox/events.h"
#include "worker/sandbox/lifecycle.h"
#include "worker/sandbox/registry.h"
#include "worker/sandbox/save.h"
#include "worker/settings.h"
#include "worker/warm/pool.h"

#define PERIOD MILLISECONDS(100)
#define PERIOD_MAX SECONDS(1)
/* Bytes a second that all guests together are taken never to pass. */
#define FASTEST_FILLING MIB(8192)
#define ALLOWANCE_MIN MIB(16)

static void watch(const char *id);
static Visitor watchers = {watch, .only_running = true};

/* Together they may take a quarter of the reserve's fixed part. */
static int64_t allowance(void)
{
    int64_t count = (int64_t)registry_visits_under_way(&watchers);
    return MAX(MIB(worker_settings.disk_reserve_mib) / 4 / count, ALLOWANCE_MIN);
}

/* A guest goes on writing while it is waited for: at full speed, as much again. */
static int64_t sync_timeout(void)
{
    return SECONDS(allowance() / MIB(1)) / worker_settings.disk_mib_per_second;
}

/* Grows with what its VMM writes, and with what a suspend would have to. */
static int64_t space_taken(const Jail *jail)
{
    static const char label[] = "\nwrite_bytes:";
    g_autofree char *path = g_strdup_printf("/proc/%d/io", jail->pid);
    g_autofree char *text = file_read(path, 4096, NULL, NULL);
    const char *line = text ? strstr(text, label) : NULL;
    return (line ? g_ascii_strtoll(line + strlen(label), NULL, 10) : 0) +
           cgroup_private_memory(jail->name);
}

/* `least` is the least that it has been seen to take. False once there is no more to watch. */
static bool check(const char *id, int64_t *least)
{
    g_autoptr(HeldSandbox) sandbox = registry_hold(id, NULL);
    if (!sandbox || sandbox->state != STATE_RUNNING || capacity_has_disk())
        return false;
    int64_t taken = space_taken(sandbox->vm->jail);
    *least = MIN(*least, taken);
    if (taken - *least <= allowance())
        return true;

    log_warning("suspending %s, which is taking the disk that is kept for suspends", id);
    g_autoptr(GError) error = NULL;
    sandbox->suspend_reason = "disk_pressure";
    if (!sandbox_suspend_within(sandbox, MIN(sync_timeout(), SYNC_TIMEOUT), &error)) {
        sandbox->suspend_reason = NULL;
        log_error("cannot suspend %s: %s", id, error->message);
    }
    return false;
}

static void watch(const char *id)
{
    for (int64_t least = INT64_MAX; check(id, &least);)
        g_usleep(PERIOD);
}

/* Looks more often the nearer the reserve is. */
static void *watch_disk(G_GNUC_UNUSED void *data)
{
    for (;;) {
        int64_t spare = capacity_spare_disk();
        if (spare < 0)
            registry_visit(&watchers);
        g_usleep(CLAMP(spare / (FASTEST_FILLING / SECONDS(1)), PERIOD, PERIOD_MAX));
    }
    return NULL;
}

static void *watch_memory(G_GNUC_UNUSED void *data)
{
    for (;; g_usleep(PERIOD_MAX)) {
        capacity_measure();
        warm_tend();
        if (capacity_has_headroom(1))
            continue;
        warm_give_way();
        if (!capacity_has_headroom(1))
            events_publish(json_pack("{s:s}", "type", "memory_pressure"));
    }
    return NULL;
}

bool pressure_start(GError **error)
{
    return thread_start("disk", watch_disk, NULL, error) &&
           thread_start("memory", watch_memory, NULL, error);
}
