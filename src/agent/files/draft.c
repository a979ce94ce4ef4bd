#include "agent/files/draft.h"

#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/xattr.h>

#define ATTRIBUTES_SIZE_MAX 8192
#define WRITE_BACK_SIZE ((off_t)8 << 20)

static void choose_name(Draft *draft)
{
    static atomic_uint count;
    snprintf(draft->temporary_name, sizeof draft->temporary_name, "%s%lx-%x",
             draft->way == DRAFT_CREATES ? DRAFT_PREFIX_OF_NEW : DRAFT_PREFIX,
             (unsigned long)realtime_microseconds(), count++);
}

/* A file with no name leaves nothing behind if the VM is killed. Not every filesystem has them. */
static bool open_temporary(Draft *draft, mode_t mode)
{
    draft->fd = openat(draft->directory, ".", O_WRONLY | O_TMPFILE | O_CLOEXEC, mode);
    if (draft->fd >= 0 || errno != EOPNOTSUPP)
        return draft->fd >= 0;
    choose_name(draft);
    draft->fd = openat(draft->directory, draft->temporary_name,
                       O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (draft->fd < 0)
        draft->temporary_name[0] = '\0';
    return draft->fd >= 0;
}

/* Metadata and capabilities belong to the old contents, so they are left out. */
static void copy_attributes(int from, int to)
{
    char path[32];
    char keys[ATTRIBUTES_SIZE_MAX];
    char value[ATTRIBUTES_SIZE_MAX];
    snprintf(path, sizeof path, "/proc/self/fd/%d", from);
    ssize_t size = listxattr(path, keys, sizeof keys);
    for (char *key = keys; key - keys < size; key += strlen(key) + 1) {
        if (strncmp(key, FILE_METADATA_PREFIX, strlen(FILE_METADATA_PREFIX)) == 0 ||
            strcmp(key, "security.capability") == 0)
            continue;
        ssize_t length = getxattr(path, key, value, sizeof value);
        if (length >= 0)
            fsetxattr(to, key, value, (size_t)length, 0);
    }
}

static bool open_replacement(Draft *draft, int old)
{
    draft->way = DRAFT_REPLACES;
    if (faccessat(old, "", W_OK, AT_EACCESS | AT_EMPTY_PATH) < 0)
        return false;
    /* The right to write to the file is all that it takes, so root does the rest. */
    draft->needs_root = true;
    file_use_root(draft->request, true);
    bool is_good = open_temporary(draft, 0600) &&
                   fchown(draft->fd, draft->old.st_uid, draft->old.st_gid) == 0 &&
                   fchmod(draft->fd, draft->old.st_mode & ACCESSPERMS) == 0;
    if (is_good)
        copy_attributes(old, draft->fd);
    file_use_root(draft->request, false);
    return is_good;
}

static bool is_mount(int fd)
{
    struct statx status;
    return statx(fd, "", AT_EMPTY_PATH, 0, &status) == 0 &&
           (status.stx_attributes & STATX_ATTR_MOUNT_ROOT);
}

bool draft_open(Draft *draft, DraftUse use)
{
    auto_fd int old = openat(draft->directory, draft->name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    if (old < 0 && errno != ENOENT)
        return false;
    if (old >= 0 && fstat(old, &draft->old) < 0)
        return false;
    draft->is_exclusive = use == DRAFT_CREATE;
    if (old >= 0 && draft->is_exclusive)
        return fail_with(EEXIST);
    if (S_ISDIR(draft->old.st_mode))
        return fail_with(EISDIR);
    if (use == DRAFT_EXTRACT || (old < 0 && use != DRAFT_APPEND)) {
        draft->way = old < 0 ? DRAFT_CREATES : DRAFT_REPLACES;
        return open_temporary(draft, 0644);
    }
    if (old >= 0 && !S_ISREG(draft->old.st_mode))
        return fail_with(EINVAL);
    if (use == DRAFT_WRITE && !is_on_virtual_filesystem(old) && !is_mount(old))
        return open_replacement(draft, old);
    /* Even a first append goes to the file itself, or two would replace each other. */
    draft->way = use == DRAFT_APPEND ? DRAFT_APPENDS : DRAFT_IN_PLACE;
    int flags = draft->way == DRAFT_APPENDS ? O_APPEND | O_CREAT : O_TRUNC;
    draft->fd = openat(draft->directory, draft->name,
                       flags | O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0644);
    return draft->fd >= 0;
}

bool draft_write(Draft *draft, const void *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = write(draft->fd, (const char *)data + done, size - done);
        if (count < 0)
            return false;
        done += (size_t)count;
        draft->written += count;
    }
    /* The disk works while the rest arrives, so that the sync at the end has little left to do. */
    if (draft->written % WRITE_BACK_SIZE < (off_t)size)
        sync_file_range(draft->fd, 0, 0, SYNC_FILE_RANGE_WRITE);
    return true;
}

static bool put_in_place(Draft *draft)
{
    if (!draft->temporary_name[0]) {
        choose_name(draft);
        if (linkat(draft->fd, "", draft->directory, draft->temporary_name, AT_EMPTY_PATH) < 0)
            return false;
    }
    /* A program cannot be run while it is open for writing. */
    close_fd(&draft->fd);
    file_use_root(draft->request, draft->needs_root);
    return renameat2(draft->directory, draft->temporary_name, draft->directory, draft->name,
                     draft->is_exclusive ? RENAME_NOREPLACE : 0) == 0;
}

/* Unlike fsync this costs no flush: the one that commits the rename covers the contents too. */
static bool write_out(int fd)
{
    return sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE_AND_WAIT) == 0;
}

bool draft_commit(Draft *draft, Unsynced *unsynced)
{
    bool is_renamed = draft->way == DRAFT_CREATES || draft->way == DRAFT_REPLACES;
    if (is_renamed) {
        /* A crash must not leave an empty file in the old one's place. And a request's only file
         * gets no syncfs. */
        if ((draft->way == DRAFT_REPLACES || unsynced->count == 0) && !write_out(draft->fd))
            return false;
        /* Only root may link a descriptor. The user's rights were checked when it was opened. */
        file_use_root(draft->request, true);
        bool is_placed = put_in_place(draft);
        file_use_root(draft->request, false);
        if (!is_placed)
            return false;
    }
    draft->temporary_name[0] = '\0';
    close_fd(&draft->fd);
    return unsynced_add(unsynced, draft->directory, is_renamed ? "." : draft->name);
}

/* Unless something else has been appended meanwhile, which would be lost with it. */
static void take_back_appended(const Draft *draft)
{
    struct stat status;
    if (fstat(draft->fd, &status) == 0 && status.st_size == draft->old.st_size + draft->written &&
        ftruncate(draft->fd, draft->old.st_size) < 0)
        report_failure("undo an append");
}

void draft_done(Draft *draft)
{
    int saved = errno;
    if (draft->fd >= 0 && draft->way == DRAFT_APPENDS)
        take_back_appended(draft);
    if (draft->temporary_name[0]) {
        file_use_root(draft->request, true);
        unlinkat(draft->directory, draft->temporary_name, 0);
        file_use_root(draft->request, false);
    }
    close_fd(&draft->fd);
    errno = saved;
}
