#include "agent/disk.h"

#include "agent/system.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/statfs.h>

#include <linux/fs.h>
#include <linux/fsmap.h>

#define EXT4_IOC_RESIZE_FS _IOW('f', 16, uint64_t)
#define DEVICE_TIMEOUT_MS 30000
#define EXTENTS_AT_ONCE 256

static int root_device = -1; /* held open, as a workload may remove the node */
static pthread_mutex_t trimming = PTHREAD_MUTEX_INITIALIZER;
/* What the host held beyond the files after the last trim: the journal, inodes and small gaps. */
static int64_t overhead;

void disk_init(int device)
{
    root_device = device;
}

/* The driver learns of a new size on a kernel thread, which signals nothing that we can wait on. */
static bool await_size(uint64_t least, uint64_t *ret_size)
{
    for (int64_t deadline = monotonic_ms() + DEVICE_TIMEOUT_MS;; usleep(1000)) {
        if (ioctl(root_device, BLKGETSIZE64, ret_size) < 0)
            return false;
        if (*ret_size >= least)
            return true;
        if (monotonic_ms() > deadline)
            return fail_with(ETIMEDOUT);
    }
}

static bool set_root_option(const char *option)
{
    return mount(NULL, "/", NULL, MS_REMOUNT | MS_NOATIME, option) == 0;
}

bool disk_grow(uint64_t size)
{
    auto_fd int root = open("/", O_RDONLY | O_CLOEXEC);
    struct statfs status = {0};
    /* Under noinit_itable a resize writes zeros over the new inode tables: 1/64 of the new space.
     */
    if (root < 0 || fstatfs(root, &status) < 0 || !await_size(size, &size) ||
        !set_root_option("init_itable"))
        return false;
    uint64_t blocks = size / (uint64_t)status.f_bsize;
    int cause = ioctl(root, EXT4_IOC_RESIZE_FS, &blocks) == 0 ? 0 : errno;
    return set_root_option(DISK_MOUNT_OPTIONS) && (cause == 0 || fail_with(cause));
}

/* How much more the host holds than the files take. */
static int64_t excess(int root, const LinkTrim *trim)
{
    struct statfs status = {0};
    fstatfs(root, &status);
    return trim->held - (int64_t)(status.f_blocks - status.f_bfree) * status.f_bsize;
}

static bool send_free_ranges(int root, int connection)
{
    auto_free struct fsmap_head *map = calloc(1, fsmap_sizeof(EXTENTS_AT_ONCE));
    if (!map)
        return false;
    map->fmh_count = EXTENTS_AT_ONCE;
    map->fmh_keys[1] = (struct fsmap){UINT32_MAX, UINT32_MAX, UINT64_MAX, UINT64_MAX, UINT64_MAX};
    for (bool is_last = false; !is_last; fsmap_advance(map)) {
        if (ioctl(root, FS_IOC_GETFSMAP, map) < 0)
            return false;
        if (map->fmh_entries == 0)
            break;
        LinkRange ranges[EXTENTS_AT_ONCE];
        size_t count = 0;
        for (uint32_t i = 0; i < map->fmh_entries; i++) {
            const struct fsmap *extent = &map->fmh_recs[i];
            if (extent->fmr_flags & FMR_OF_SPECIAL_OWNER && extent->fmr_owner == FMR_OWN_FREE &&
                extent->fmr_length >= LINK_TRIM_UNIT)
                ranges[count++] = (LinkRange){extent->fmr_physical, extent->fmr_length};
            is_last = extent->fmr_flags & FMR_OF_LAST;
        }
        if (!write_all(connection, ranges, count * sizeof *ranges))
            return false;
    }
    return write_all(connection, &(LinkRange){0}, sizeof(LinkRange));
}

static bool receive_trim(int connection, LinkTrim *ret)
{
    return recv(connection, ret, sizeof *ret, MSG_WAITALL) == sizeof *ret || fail_with(EPIPE);
}

static bool trim_root(int root, int connection)
{
    LinkTrim trim;
    if (!receive_trim(connection, &trim))
        return false;
    if (excess(root, &trim) - overhead < LINK_TRIM_THRESHOLD)
        return fail_with(EALREADY);
    /* The sync comes first so that writers wait only for what they write meanwhile. */
    if (syncfs(root) < 0 || ioctl(root, FIFREEZE, 0) < 0)
        return false;
    LinkReply reply = {LINK_MAGIC, LINK_VERSION};
    if (!write_all(connection, &reply, sizeof reply) || !send_free_ranges(root, connection))
        shutdown(connection, SHUT_WR);
    /* No time-out: a block that was used again while the host still discards would be lost. */
    if (receive_trim(connection, &trim))
        overhead = excess(root, &trim);
    if (ioctl(root, FITHAW, 0) < 0)
        report_failure("thaw the root filesystem");
    return true;
}

bool disk_trim(int connection)
{
    auto_fd int root = open("/", O_RDONLY | O_CLOEXEC);
    pthread_mutex_lock(&trimming);
    bool has_replied = root >= 0 && trim_root(root, connection);
    pthread_mutex_unlock(&trimming);
    return has_replied;
}

void disk_await_trim(void)
{
    pthread_mutex_lock(&trimming);
    pthread_mutex_unlock(&trimming);
}
