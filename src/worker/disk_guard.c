#include "worker/disk_guard.h"

#include "base/cleanup.h"
#include "base/file.h"
#include "base/log.h"
#include "base/thread.h"
#include "worker/capacity.h"
#include "worker/sandbox/lifecycle.h"
#include "worker/sandbox/registry.h"
#include "worker/sandbox/save.h"
#include "worker/settings.h"

#define PERIOD MILLISECONDS(100)
#define PERIOD_MAX SECONDS(1)
/* Bytes a second that all guests together are taken never to pass. */
#define FASTEST_FILLING MIB(8192)
#define ALLOWANCE_MIN MIB(16)

static GMutex lock;
static GHashTable *watched; /* the ids of the sandboxes that have a thread */

/* Together they may take a quarter of the reserve's fixed part. */
static int64_t allowance(void)
{
    SCOPE_LOCK(&lock);
    return MAX(MIB(worker_settings.disk_reserve_mib) / 4 / g_hash_table_size(watched),
               ALLOWANCE_MIN);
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
    if (!sandbox || sandbox->state != SANDBOX_RUNNING || capacity_has_disk())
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

static void *watch(void *id)
{
    for (int64_t least = INT64_MAX; check(id, &least);)
        g_usleep(PERIOD);
    SCOPE_LOCK(&lock);
    g_hash_table_remove(watched, id);
    return NULL;
}

static void watch_running(void)
{
    auto_json json_t *statuses = registry_statuses();
    SCOPE_LOCK(&lock);
    for (size_t i = 0; i < json_array_size(statuses); i++) {
        const json_t *status = json_array_get(statuses, i);
        g_autofree char *id = g_strdup(json_get_string(status, "sandbox_id"));
        /* A thread each, so that one whose lock is held shields no other. */
        if (g_str_equal(json_get_string(status, "state"), sandbox_state_name(SANDBOX_RUNNING)) &&
            !g_hash_table_contains(watched, id) && thread_start("disk-guard", watch, id, NULL))
            g_hash_table_add(watched, g_steal_pointer(&id));
    }
}

/* Looks more often the nearer the reserve is. */
static void *run(G_GNUC_UNUSED void *data)
{
    for (;;) {
        int64_t spare = capacity_spare_disk();
        if (spare < 0)
            watch_running();
        g_usleep(CLAMP(spare / (FASTEST_FILLING / SECONDS(1)), PERIOD, PERIOD_MAX));
    }
    return NULL;
}

bool disk_guard_start(GError **error)
{
    watched = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    return thread_start("disk-guard", run, NULL, error);
}
