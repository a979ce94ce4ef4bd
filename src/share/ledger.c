#include "share/ledger.h"

#include "base/cleanup.h"
#include "base/clock.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

/* The bytes of the file that are locked. */
#define WRITER_BYTE 0
#define PRESENCE_BYTE 1

#define RECOUNT_PERIOD MINUTES(1)
#define RECOUNT_DEPTH_MAX 256

static int lock_byte(const Ledger *ledger, int command, short type, off_t byte)
{
    struct flock range = {.l_type = type, .l_start = byte, .l_len = 1};
    return TEMP_FAILURE_RETRY(fcntl(ledger->fd, command, &range)) < 0 ? errno : 0;
}

int ledger_store(Ledger *ledger, LedgerCounts counts)
{
    counts = (LedgerCounts){MAX(counts.used, 0), MAX(counts.unnamed, 0)};
    if (pwrite(ledger->fd, &counts, sizeof counts, 0) < 0)
        return errno;
    ledger->counts = counts;
    return 0;
}

int ledger_read(Ledger *ledger)
{
    LedgerCounts counts = {0};
    if (pread(ledger->fd, &counts, sizeof counts, 0) < 0)
        return errno;
    /* Another server may have been taken over, and sums of these must not overflow. */
    ledger->counts = (LedgerCounts){CLAMP(counts.used, 0, INT64_MAX / 4),
                                    CLAMP(counts.unnamed, 0, INT64_MAX / 4)};
    return 0;
}

int ledger_lock(Ledger *ledger)
{
    int error = lock_byte(ledger, F_OFD_SETLKW, F_WRLCK, WRITER_BYTE);
    if (!error && (error = ledger_read(ledger)))
        ledger_unlock(ledger);
    return error;
}

void ledger_unlock(const Ledger *ledger)
{
    lock_byte(ledger, F_OFD_SETLK, F_UNLCK, WRITER_BYTE);
}

int ledger_join(Ledger *ledger)
{
    /* With no other server, no removed file is open. */
    if (lock_byte(ledger, F_OFD_SETLK, F_WRLCK, PRESENCE_BYTE) == 0 && ledger_read(ledger) == 0 &&
        ledger->counts.unnamed > 0)
        ledger_store(ledger, (LedgerCounts){ledger->counts.used});
    int error = lock_byte(ledger, F_OFD_SETLKW, F_RDLCK, PRESENCE_BYTE);
    return error ? error : ledger_read(ledger);
}

int64_t ledger_cost(mode_t mode, uint64_t length)
{
    if (S_ISDIR(mode))
        return LEDGER_BLOCK_SIZE;
    int64_t bounded = (int64_t)MIN(length, (uint64_t)INT64_MAX / 4);
    return (bounded + LEDGER_BLOCK_SIZE - 1) / LEDGER_BLOCK_SIZE * LEDGER_BLOCK_SIZE;
}

/* Adds the cost of all that is in the directory `name`. */
/* NOLINTNEXTLINE(misc-no-recursion): RECOUNT_DEPTH_MAX bounds it */
static bool add_costs(int parent, const char *name, int depth, int64_t *sum)
{
    auto_fd int fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    DIR *directory = fd >= 0 && depth < RECOUNT_DEPTH_MAX ? fdopendir(fd) : NULL;
    if (!directory)
        return false;
    fd = -1;
    bool is_whole = true;
    for (const struct dirent *entry; is_whole && (entry = readdir(directory));) {
        struct stat status;
        if (g_str_equal(entry->d_name, ".") || g_str_equal(entry->d_name, ".."))
            continue;
        is_whole = fstatat(dirfd(directory), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0;
        if (!is_whole)
            break;
        /* Each of a file's names bears a part of it. */
        int64_t names = S_ISDIR(status.st_mode) ? 1 : MAX((int64_t)status.st_nlink, 1);
        *sum += LEDGER_NAME_COST + ledger_cost(status.st_mode, (uint64_t)status.st_size) / names;
        if (S_ISDIR(status.st_mode))
            is_whole = add_costs(dirfd(directory), entry->d_name, depth + 1, sum);
    }
    closedir(directory);
    return is_whole;
}

static void recount(Ledger *ledger)
{
    int64_t now = g_get_monotonic_time();
    if (ledger->volume_fd < 0 || (ledger->counted_at && now < ledger->counted_at + RECOUNT_PERIOD))
        return;
    ledger->counted_at = now;
    int64_t used = 0;
    if (add_costs(ledger->volume_fd, ".", 0, &used))
        ledger_store(ledger, (LedgerCounts){used, ledger->counts.unnamed});
}

int64_t ledger_room(const Ledger *ledger)
{
    int64_t room = ledger->limit - ledger->counts.used - ledger->counts.unnamed;
    struct statvfs filesystem;
    if (fstatvfs(ledger->fd, &filesystem) == 0)
        room = MIN(room, (int64_t)(filesystem.f_bavail * filesystem.f_frsize) - ledger->reserve);
    return MAX(room, 0);
}

int ledger_charge(Ledger *ledger, int64_t size)
{
    if (size == 0)
        return 0;
    if (size > 0 && size > ledger_room(ledger)) {
        recount(ledger);
        if (size > ledger_room(ledger))
            return ENOSPC;
    }
    return ledger_store(ledger, (LedgerCounts){ledger->counts.used + size, ledger->counts.unnamed});
}

int ledger_charge_unnamed(Ledger *ledger, int64_t size)
{
    return ledger_store(ledger, (LedgerCounts){ledger->counts.used, ledger->counts.unnamed + size});
}
