#include "agent/resize.h"

#include "agent/disk.h"
#include "agent/process/cgroup.h"
#include "agent/system.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>
#include <sys/wait.h>

#define BLOCKS_FOLDER "/sys/devices/system/memory"
#define BLOCKS_MAX 1024
#define PATH_SIZE 64
/* What the workloads must still have available after a shrink. */
#define SPARE_MIB 64
#define OFFLINE_SECONDS 30
/* The kernel's own rule at boot. */
#define MEMORY_PER_THREAD (128 << 10)

typedef enum {
    BLOCK_ABSENT,
    BLOCK_OFFLINE,
    BLOCK_ONLINE
} BlockState;

typedef struct {
    int folder;
    BlockState states[BLOCKS_MAX];
    uint32_t online_count;
} Blocks;

static bool blocks_read(Blocks *blocks)
{
    *blocks = (Blocks){blocks->folder};
    DIR *listing = opendir(BLOCKS_FOLDER);
    if (!listing)
        return false;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        if (strncmp(entry->d_name, "memory", strlen("memory")) != 0)
            continue;
        unsigned long number = strtoul(entry->d_name + strlen("memory"), NULL, 10);
        char path[PATH_SIZE];
        snprintf(path, sizeof path, "memory%lu/online", number);
        auto_fd int fd = openat(blocks->folder, path, O_RDONLY | O_CLOEXEC);
        char flag = '0';
        if (number >= BLOCKS_MAX || fd < 0 || read(fd, &flag, 1) != 1)
            continue;
        blocks->states[number] = flag == '1' ? BLOCK_ONLINE : BLOCK_OFFLINE;
        blocks->online_count += flag == '1';
    }
    closedir(listing);
    return true;
}

static bool block_set(const Blocks *blocks, int number, bool is_online)
{
    char path[PATH_SIZE];
    snprintf(path, sizeof path, "memory%d/online", number);
    return write_setting(blocks->folder, path, is_online ? "1" : "0");
}

static bool bring_online(Blocks *blocks, uint32_t wanted)
{
    for (int i = 0; i < BLOCKS_MAX && blocks->online_count < wanted; i++) {
        if (blocks->states[i] != BLOCK_OFFLINE)
            continue;
        if (!block_set(blocks, i, true))
            return false;
        blocks->online_count++;
    }
    return blocks->online_count >= wanted || fail_with(ENODEV);
}

/* In a process of its own, since the kernel tries to empty a block until a signal ends that. */
static bool take_offline(Blocks *blocks, uint32_t wanted)
{
    auto_free char *memory = read_text(AT_FDCWD, "/proc/meminfo");
    if (find_counter(memory, "MemAvailable:") / 1024 <
        (blocks->online_count - wanted) * LINK_MEMORY_BLOCK_MIB + SPARE_MIB)
        return fail_with(EBUSY);
    pid_t child = fork();
    if (child == 0) {
        alarm(OFFLINE_SECONDS);
        for (int i = BLOCKS_MAX - 1; i >= 0 && blocks->online_count > wanted; i--)
            blocks->online_count -=
                blocks->states[i] == BLOCK_ONLINE && block_set(blocks, i, false);
        _exit(blocks->online_count > wanted);
    }
    int status = 1;
    if (child > 0 && waitpid(child, &status, 0) == child && status == 0)
        return true;
    uint32_t before = blocks->online_count;
    return blocks_read(blocks) && bring_online(blocks, before) && fail_with(EBUSY);
}

/* The kernel's rule at boot for the pages that all sockets of a protocol may hold. */
static bool limit_sockets(const char *path, uint64_t pages)
{
    char value[PATH_SIZE];
    snprintf(value, sizeof value, "%" PRIu64 " %" PRIu64 " %" PRIu64, pages / 4 * 3, pages,
             pages / 2 * 3);
    return write_setting(AT_FDCWD, path, value);
}

/* The kernel derives these from its memory only once. */
static bool scale_limits(void)
{
    struct sysinfo system = {0};
    sysinfo(&system);
    uint64_t bytes = (uint64_t)system.totalram * system.mem_unit;
    uint64_t threads = bytes / MEMORY_PER_THREAD;
    char value[PATH_SIZE];
    snprintf(value, sizeof value, "%" PRIu64, threads);
    const struct rlimit half = {threads / 2, threads / 2};
    /* These fail if more is in use, or if a workload has unmounted them. */
    mount(NULL, "/dev/shm", NULL, MS_REMOUNT | MS_NOSUID | MS_NODEV, "size=50%");
    mount(NULL, "/run", NULL, MS_REMOUNT | MS_NOSUID | MS_NODEV, "size=50%");
    return write_setting(AT_FDCWD, "/proc/sys/kernel/threads-max", value) &&
           cgroups_limit_tasks() && setrlimit(RLIMIT_NPROC, &half) == 0 &&
           setrlimit(RLIMIT_SIGPENDING, &half) == 0 &&
           limit_sockets("/proc/sys/net/ipv4/tcp_mem", bytes / 4096 / 16) &&
           limit_sockets("/proc/sys/net/ipv4/udp_mem", bytes / 4096 / 8);
}

static bool set_memory(uint32_t mib)
{
    auto_fd int folder = open(BLOCKS_FOLDER, O_PATH | O_CLOEXEC);
    Blocks blocks = {folder};
    uint32_t wanted = (mib + LINK_MEMORY_BLOCK_MIB - 1) / LINK_MEMORY_BLOCK_MIB;
    if (!blocks_read(&blocks) ||
        !(wanted < blocks.online_count ? take_offline : bring_online)(&blocks, wanted))
        return false;
    if (!scale_limits())
        report_failure("scale the kernel's limits");
    return true;
}

static bool add_cpus(uint32_t count)
{
    for (uint32_t i = 1; i < count; i++) {
        char path[PATH_SIZE];
        snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu%" PRIu32 "/online", i);
        if (!write_setting(AT_FDCWD, path, "1"))
            return false;
    }
    return true;
}

bool resize_guest(const LinkSize *size)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    bool is_done = (!size->memory_mib || set_memory(size->memory_mib)) &&
                   (!size->disk_size || disk_grow(size->disk_size)) && add_cpus(size->vcpu);
    pthread_mutex_unlock(&lock);
    return is_done;
}
