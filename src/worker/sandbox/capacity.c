#include "worker/sandbox/capacity.h"

#include "base/cleanup.h"
#include "base/file.h"
#include "worker/jail/cgroup.h"
#include "worker/settings.h"
#include "worker/snapshot/storage.h"

#include <stdatomic.h>
#include <string.h>

static GMutex lock;
static int64_t committed_mib;
static _Atomic int64_t unsaved_bytes;

int64_t capacity_host_memory(void)
{
    return sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
}

static int64_t available_mib(void)
{
    static const char label[] = "MemAvailable:";
    g_autofree char *text = file_read("/proc/meminfo", 65536, NULL, NULL);
    const char *line = text ? strstr(text, label) : NULL;
    return line ? g_ascii_strtoll(line + strlen(label), NULL, 10) / 1024 : 0;
}

bool capacity_has_headroom(int factor)
{
    return available_mib() >= factor * worker_settings.memory_headroom_mib;
}

static int64_t disk_reserve(void)
{
    return MIB(worker_settings.disk_reserve_mib) + atomic_load(&unsaved_bytes);
}

int64_t capacity_spare_disk(void)
{
    return storage_space().free - disk_reserve();
}

bool capacity_has_disk(void)
{
    return capacity_spare_disk() >= 0;
}

static bool refuse(GError **error, const char *reason)
{
    error_add_detail(error, "reason", reason);
    return false;
}

bool capacity_check_disk(GError **error)
{
    if (capacity_has_disk())
        return true;
    error_set(error, ERROR_CAPACITY,
              "the node has %" PRId64 " MiB of disk free, and keeps %" PRId64 " for suspends",
              storage_space().free / MIB(1), disk_reserve() / MIB(1));
    return refuse(error, "node_disk_capacity");
}

static int64_t guest_memory_limit_mib(void)
{
    return capacity_host_memory() / MIB(1) * worker_settings.overcommit_percent / 100;
}

bool capacity_admit(int64_t memory_mib, GError **error)
{
    if (!capacity_check_disk(error))
        return false;
    if (!capacity_has_headroom(1)) {
        error_set(error, ERROR_CAPACITY,
                  "the node has %" PRId64 " MiB of memory available, and keeps %" PRId64 " free",
                  available_mib(), worker_settings.memory_headroom_mib);
        return refuse(error, "node_memory_capacity");
    }
    int64_t limit_mib = guest_memory_limit_mib();
    SCOPE_LOCK(&lock);
    if (committed_mib + memory_mib > limit_mib) {
        error_set(error, ERROR_CAPACITY,
                  "the node admits %" PRId64 " MiB of guest memory; %" PRId64
                  " are in use, and this needs %" PRId64,
                  limit_mib, committed_mib, memory_mib);
        return refuse(error, "node_memory_capacity");
    }
    committed_mib += memory_mib;
    return true;
}

void capacity_adjust(int64_t memory_mib)
{
    SCOPE_LOCK(&lock);
    committed_mib += memory_mib;
}

void capacity_measure(void)
{
    /* The instance's own group counts all those below it. */
    atomic_store(&unsaved_bytes, cgroup_private_memory(""));
}

void capacity_describe(json_t *info)
{
    StorageSpace space = storage_space();
    json_object_set_new(info, "disk",
                        json_pack("{s:I, s:I}", "total_mib", space.total / MIB(1), "free_mib",
                                  space.free / MIB(1)));
    SCOPE_LOCK(&lock);
    json_object_set_new(info, "memory",
                        json_pack("{s:I, s:I, s:I, s:I}", "total_mib",
                                  capacity_host_memory() / MIB(1), "limit_mib",
                                  guest_memory_limit_mib(), "committed_mib", committed_mib,
                                  "available_mib", available_mib()));
}
