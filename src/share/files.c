#include "share/files.h"

#include "base/cleanup.h"
#include "share/watches.h"

#include <fcntl.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/statvfs.h>
#include <sys/uio.h>

/* Closes `fd`, if it is open. */
static void release(const Session *session, ShareIdentity identity, int *fd)
{
    if (session->options.ledger && *fd >= 0)
        ledger_note_closed(session->options.ledger, identity, *fd);
    fd_clear(fd);
}

int open_file_set(Session *session, uint64_t node, int fd, bool is_writable)
{
    const Ledger *ledger = session->options.ledger;
    OpenFile *file = g_tree_lookup(session->open_files, &node);
    ShareStat status = {0};
    int error = session_stat(session, fd, "", &status);
    /* Whoever removed it just now has found it closed, and has given its room back. */
    if (!error && ledger && !(error = ledger_note_open(ledger, status.identity, fd)) && !file &&
        !(error = session_stat(session, fd, "", &status)) && status.links == 0)
        error = ESTALE;
    if (error) {
        release(session, status.identity, &fd);
        return error;
    }
    if (!file) {
        file = g_new(OpenFile, 1);
        *file = (OpenFile){node, status.identity, -1, .sole_fd = -1};
        g_tree_insert(session->open_files, &file->node, file);
        session->descriptor_count++;
    }
    release(session, file->identity, &file->fd);
    file->fd = fd;
    file->is_writable = is_writable;
    return 0;
}

static void open_file_close(Session *session, OpenFile *file)
{
    g_tree_remove(session->open_files, &file->node);
    session->descriptor_count -= 1 + (file->sole_fd >= 0);
    if (file->lock_owners) {
        session->descriptor_count -= (size_t)g_tree_nnodes(file->lock_owners);
        g_tree_destroy(file->lock_owners);
    }
    fd_clear(&file->sole_fd);
    release(session, file->identity, &file->fd);
    g_free(file);
}

void open_files_close_all(Session *session)
{
    for (GTreeNode *first; (first = g_tree_node_first(session->open_files));)
        open_file_close(session, g_tree_node_value(first));
}

/* Charges for the target's growth to `length`, and says how much that was. */
static int charge_growth(const Request *request, uint64_t length, int64_t *ret_charged)
{
    Ledger *ledger = request->session->options.ledger;
    const ShareStat *before = &request->target.status;
    int64_t growth = ledger_cost(S_IFREG, length) - ledger_cost(S_IFREG, before->size);
    *ret_charged = 0;
    if (!ledger || growth <= 0)
        return 0;
    if (before->links == 0)
        return ledger_has_room(ledger, growth) ? 0 : ENOSPC;
    int error = ledger_charge(ledger, growth);
    *ret_charged = error ? 0 : growth;
    return error;
}

/* Ends a change to the target, whether or not it failed with `error`: settles what was `charged`
 * for it, and replies with the file as it is now. */
static int finish_change(Request *request, int error, int64_t charged)
{
    Session *session = request->session;
    const Target *target = &request->target;
    const OwnChange changes[] = {{target->asked.parent, target_name(target), IN_MODIFY | IN_ATTRIB},
                                 {target->asked.node, "", IN_MODIFY | IN_ATTRIB}};
    if (!error)
        watches_skip(session->watches, changes, G_N_ELEMENTS(changes));
    ShareStat after;
    int stat_error = session_stat(session, target->fd, "", &after);
    if (stat_error)
        return error ? error : stat_error;
    int64_t cost = ledger_cost(after.mode, after.size);
    int64_t growth = cost - ledger_cost(after.mode, target->status.size);
    if (target->status.links > 0)
        session_charge(session, growth - charged);
    else if (growth != 0 && session->options.ledger)
        ledger_charge_unnamed(session->options.ledger, after.identity, cost);
    share_put_stat(request->reply, &after);
    return error;
}

int serve_stat(Request *request)
{
    share_put_stat(request->reply, &request->target.status);
    return 0;
}

static int set_length(const Request *request, uint64_t length, int64_t *ret_charged)
{
    const Target *target = &request->target;
    const Ledger *ledger = request->session->options.ledger;
    if (!S_ISREG(target->status.mode))
        return S_ISDIR(target->status.mode) ? EISDIR : EINVAL;
    if (length > (uint64_t)(ledger ? ledger->limit : INT64_MAX))
        return EFBIG;
    int error = charge_growth(request, length, ret_charged);
    if (error)
        return error;
    FdPath path = fd_path(target->fd);
    int result = target->open && target->open->is_writable ? ftruncate(target->fd, (off_t)length)
                                                           : truncate(path.text, (off_t)length);
    return result < 0 ? errno : 0;
}

static struct timespec time_to_set(bool is_set, ShareTime time)
{
    return (struct timespec){time.seconds, is_set ? time.nanoseconds : UTIME_OMIT};
}

/* The owner comes before the mode, as a change of owner clears the set-ID bits. */
static int set_attributes(const Request *request, uint32_t flags, const ShareStat *wanted)
{
    const Target *target = &request->target;
    FdPath path = fd_path(target->fd);
    if (flags & (SHARE_SET_UID | SHARE_SET_GID) && request->session->options.ledger &&
        fchownat(target->fd, "", flags & SHARE_SET_UID ? wanted->uid : (uid_t)-1,
                 flags & SHARE_SET_GID ? wanted->gid : (gid_t)-1, AT_EMPTY_PATH) < 0)
        return errno;
    if (flags & SHARE_SET_MODE) {
        if (S_ISLNK(target->status.mode))
            return EOPNOTSUPP;
        if (chmod(path.text, session_permissions(request->session, wanted->mode)) < 0)
            return errno;
    }
    const struct timespec times[] = {time_to_set(flags & SHARE_SET_ACCESSED, wanted->accessed),
                                     time_to_set(flags & SHARE_SET_MODIFIED, wanted->modified)};
    if (flags & (SHARE_SET_ACCESSED | SHARE_SET_MODIFIED) &&
        utimensat(AT_FDCWD, path.text, times, 0) < 0)
        return errno;
    return 0;
}

/* The kernel does this only for a writer without CAP_FSETID, and a folder's user may be root. */
static int disarm(const Request *request)
{
    const Target *target = &request->target;
    mode_t allowed = session_permissions(request->session, target->status.mode);
    FdPath path = fd_path(target->fd);
    bool is_armed = S_ISREG(target->status.mode) && allowed != (target->status.mode & ALLPERMS);
    return is_armed && chmod(path.text, allowed) < 0 ? errno : 0;
}

int serve_set(Request *request)
{
    uint32_t flags = frame_get_u32(request->fields);
    ShareStat wanted = share_get_stat(request->fields);
    if (request->fields->is_bad)
        return EPROTO;
    int64_t charged = 0;
    int error = 0;
    if (flags & SHARE_SET_SIZE && !(error = disarm(request)))
        error = set_length(request, wanted.size, &charged);
    return finish_change(request, error ? error : set_attributes(request, flags, &wanted), charged);
}

int serve_open(Request *request)
{
    Session *session = request->session;
    Target *target = &request->target;
    bool writes = frame_get_u32(request->fields) != 0;
    if (request->fields->is_bad || !target->asked.node)
        return EPROTO;
    if (!S_ISREG(target->status.mode))
        return S_ISDIR(target->status.mode) ? EISDIR : EINVAL;
    if (writes && session->options.is_read_only)
        return EROFS;
    if (!target->open && session->descriptor_count >= SHARE_DESCRIPTORS_MAX)
        return ENFILE;
    if (!target->open || (writes && !target->open->is_writable)) {
        int fd = fd_reopen(target->fd, writes ? O_RDWR : O_RDONLY);
        int error = fd < 0 ? errno : open_file_set(session, target->asked.node, fd, writes);
        if (error)
            return error;
    }
    return serve_stat(request);
}

int serve_close(Request *request)
{
    Session *session = request->session;
    OpenFile *file = g_tree_lookup(session->open_files, &request->target.asked.node);
    if (file)
        open_file_close(session, file);
    watches_remove(session->watches, request->target.asked.node);
    return 0;
}

/* Reads until `size` or the file's end. */
static ssize_t read_fully(int fd, char *buffer, size_t size, off_t offset)
{
    size_t done = 0;
    while (done < size) {
        ssize_t count = pread(fd, buffer + done, size - done, offset + (off_t)done);
        if (count < 0)
            return -1;
        if (count == 0)
            break;
        done += (size_t)count;
    }
    return (ssize_t)done;
}

static bool is_range(uint64_t offset, uint64_t length)
{
    return offset <= INT64_MAX && length <= INT64_MAX - offset;
}

int serve_read(Request *request)
{
    uint64_t offset = frame_get_u64(request->fields);
    uint32_t size = frame_get_u32(request->fields);
    if (request->fields->is_bad || size > SHARE_DATA_MAX)
        return EPROTO;
    if (!is_range(offset, size))
        return EINVAL;
    ssize_t count = read_fully(request->target.fd, request->session->buffer, size, (off_t)offset);
    if (count < 0)
        return errno;
    frame_put_rest(request->reply, request->session->buffer, (size_t)count);
    return 0;
}

static int write_fully(int fd, const char *data, size_t size, off_t offset, int flags)
{
    for (size_t done = 0; done < size;) {
        struct iovec part = {(void *)(data + done), size - done};
        ssize_t count = pwritev2(fd, &part, 1, offset + (off_t)done, flags);
        if (count <= 0)
            return count < 0 ? errno : EIO;
        done += (size_t)count;
    }
    return 0;
}

int serve_write(Request *request)
{
    const Target *target = &request->target;
    uint64_t offset = frame_get_u64(request->fields);
    uint32_t mode = frame_get_u32(request->fields);
    size_t size = 0;
    const char *data = frame_get_rest(request->fields, &size);
    if (request->fields->is_bad || size > SHARE_DATA_MAX || mode > SHARE_WRITE_APPEND_AGAIN)
        return EPROTO;
    if (!target->open->is_writable)
        return EBADF;
    if (!is_range(offset, size))
        return EFBIG;
    char *found = request->session->buffer;
    if (mode == SHARE_WRITE_APPEND_AGAIN &&
        read_fully(target->fd, found, size, (off_t)offset) == (ssize_t)size &&
        memcmp(found, data, size) == 0)
        return serve_stat(request);

    bool appends = mode != SHARE_WRITE_AT;
    int64_t charged = 0;
    int error = disarm(request);
    if (!error)
        error = charge_growth(request, (appends ? target->status.size : offset) + size, &charged);
    if (!error)
        error = write_fully(target->fd, data, size, (off_t)offset, appends ? RWF_APPEND : 0);
    return finish_change(request, error, charged);
}

int serve_allocate(Request *request)
{
    const Target *target = &request->target;
    uint32_t mode = frame_get_u32(request->fields);
    uint64_t offset = frame_get_u64(request->fields);
    uint64_t length = frame_get_u64(request->fields);
    if (request->fields->is_bad)
        return EPROTO;
    /* Room past a file's end would not be counted. */
    bool punches = mode == (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE);
    if (mode != 0 && !punches)
        return EOPNOTSUPP;
    if (!target->open->is_writable)
        return EBADF;
    if (!is_range(offset, length))
        return EFBIG;
    int64_t charged = 0;
    int error = disarm(request);
    if (!error && !punches)
        error = charge_growth(request, offset + length, &charged);
    if (!error && fallocate(target->fd, (int)mode, (off_t)offset, (off_t)length) < 0)
        error = errno;
    return finish_change(request, error, charged);
}

int serve_sync(Request *request)
{
    const Target *target = &request->target;
    if (target->open)
        return fsync(target->fd) < 0 ? errno : 0;
    auto_fd int fd = fd_reopen(target->fd, O_RDONLY | O_DIRECTORY);
    return fd < 0 || fsync(fd) < 0 ? errno : 0;
}

static struct statvfs filesystem_of(const Session *session)
{
    struct statvfs filesystem = {0};
    fstatvfs(session->options.root_fd, &filesystem);
    return filesystem;
}

int64_t session_room(const Session *session)
{
    if (session->options.ledger)
        return ledger_room(session->options.ledger);
    struct statvfs filesystem = filesystem_of(session);
    return (int64_t)(filesystem.f_bavail * filesystem.f_frsize);
}

int serve_space(Request *request)
{
    Ledger *ledger = request->session->options.ledger;
    int error = ledger ? ledger_read_exact(ledger) : 0;
    struct statvfs filesystem = filesystem_of(request->session);
    frame_put_u64(request->reply,
                  ledger ? (uint64_t)ledger->limit : filesystem.f_blocks * filesystem.f_frsize);
    frame_put_u64(request->reply, (uint64_t)session_room(request->session));
    return error;
}
