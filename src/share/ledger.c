#include "share/ledger.h"

#include "base/cleanup.h"
#include "base/clock.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

/* The bytes of the file that are locked. */
#define WRITER_BYTE 0
/* Each file has a range above that, with a byte for each descriptor that a server can have. */
#define RANGE_SIZE ((int64_t)1 << 16)
#define RANGE_COUNT ((uint64_t)1 << 46)

#define RECOUNT_PERIOD MINUTES(1)
#define RECOUNT_DEPTH_MAX 256
#define UNNAMED_FILES_MAX (1 << 20)

typedef struct {
    int64_t range, cost;
} UnnamedFile;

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

static int64_t range_of(ShareIdentity file)
{
    uint64_t hash = file.inode * UINT64_C(0x9e3779b97f4a7c15) + file.birth;
    return (int64_t)(1 + hash % RANGE_COUNT) * RANGE_SIZE;
}

int ledger_note_open(const Ledger *ledger, ShareIdentity file, int fd)
{
    return lock_byte(ledger, F_OFD_SETLK, F_RDLCK, range_of(file) + fd % RANGE_SIZE);
}

void ledger_note_closed(const Ledger *ledger, ShareIdentity file, int fd)
{
    lock_byte(ledger, F_OFD_SETLK, F_UNLCK, range_of(file) + fd % RANGE_SIZE);
}

/* Not F_OFD_GETLK, which would pass over this server's own locks. */
static bool is_open(const Ledger *ledger, int64_t range)
{
    struct flock test = {.l_type = F_WRLCK, .l_start = range, .l_len = RANGE_SIZE};
    return fcntl(ledger->fd, F_GETLK, &test) == 0 && test.l_type != F_UNLCK;
}

/* Adds the listed files that are still open to `files`, but for the one with the range `except`. */
static int read_unnamed(const Ledger *ledger, int64_t except, GArray *files)
{
    UnnamedFile part[256];
    size_t count = G_N_ELEMENTS(part);
    for (size_t done = 0; count == G_N_ELEMENTS(part) && done < UNNAMED_FILES_MAX; done += count) {
        ssize_t size = pread(ledger->fd, part, sizeof part,
                             (off_t)(sizeof(LedgerCounts) + done * sizeof *part));
        if (size < 0)
            return errno;
        count = (size_t)size / sizeof *part;
        for (size_t i = 0; i < count; i++)
            if (part[i].range != except && is_open(ledger, part[i].range))
                g_array_append_val(files, part[i]);
    }
    return 0;
}

static int64_t sum_costs(const GArray *files)
{
    int64_t sum = 0;
    for (guint i = 0; i < files->len; i++)
        sum += CLAMP(g_array_index(files, UnnamedFile, i).cost, 0, INT64_MAX / 4 - sum);
    return sum;
}

int ledger_read_exact(Ledger *ledger)
{
    int error = ledger_read(ledger);
    if (error || ledger->counts.unnamed == 0)
        return error;
    g_autoptr(GArray) files = g_array_new(false, false, sizeof(UnnamedFile));
    error = read_unnamed(ledger, 0, files);
    if (!error)
        ledger->counts.unnamed = sum_costs(files);
    return error;
}

/* Writes the list anew, with `changed` and without the files that have been closed. */
static int update_unnamed(Ledger *ledger, UnnamedFile changed)
{
    g_autoptr(GArray) files = g_array_new(false, false, sizeof(UnnamedFile));
    int error = read_unnamed(ledger, changed.range, files);
    if (error)
        return error;
    if (changed.cost > 0)
        g_array_append_val(files, changed);
    size_t size = files->len * sizeof(UnnamedFile);
    if ((size > 0 && pwrite(ledger->fd, files->data, size, sizeof(LedgerCounts)) < 0) ||
        ftruncate(ledger->fd, (off_t)(sizeof(LedgerCounts) + size)) < 0)
        return errno;
    return ledger_store(ledger, (LedgerCounts){ledger->counts.used, sum_costs(files)});
}

int ledger_charge_unnamed(Ledger *ledger, ShareIdentity file, int64_t cost)
{
    UnnamedFile changed = {range_of(file), cost};
    return is_open(ledger, changed.range) ? update_unnamed(ledger, changed) : 0;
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

bool ledger_has_room(Ledger *ledger, int64_t size)
{
    if (size <= ledger_room(ledger))
        return true;
    if (ledger->counts.unnamed > 0)
        update_unnamed(ledger, (UnnamedFile){0});
    if (size > ledger_room(ledger))
        recount(ledger);
    return size <= ledger_room(ledger);
}

int ledger_charge(Ledger *ledger, int64_t size)
{
    if (size == 0)
        return 0;
    if (size > 0 && !ledger_has_room(ledger, size))
        return ENOSPC;
    return ledger_store(ledger, (LedgerCounts){ledger->counts.used + size, ledger->counts.unnamed});
}
