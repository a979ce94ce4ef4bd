#include "share/names.h"

#include "base/cleanup.h"
#include "share/files.h"
#include "share/watches.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/inotify.h>

static void skip_own(const Request *request, const char *name, uint32_t events)
{
    watches_skip(request->session->watches, &(OwnChange){request->target.asked.node, name, events},
                 1);
}

int serve_look_up(Request *request)
{
    const char *name = request_get_name(request);
    return request->fields->is_bad ? EPROTO : request_put_stat(request, request->target.fd, name);
}

static int put_entry(Request *request, const struct dirent64 *entry)
{
    /* The root's parent is not the guest's to see. */
    bool is_dots = g_str_equal(entry->d_name, ".") || g_str_equal(entry->d_name, "..");
    ShareStat status = request->target.status;
    int error =
        is_dots ? 0 : session_stat(request->session, request->target.fd, entry->d_name, &status);
    if (error)
        return error;
    frame_put_string(request->reply, entry->d_name);
    frame_put_u64(request->reply, (uint64_t)entry->d_off);
    share_put_stat(request->reply, &status);
    return 0;
}

int serve_list(Request *request)
{
    uint64_t position = frame_get_u64(request->fields);
    uint32_t wanted = frame_get_u32(request->fields);
    if (request->fields->is_bad || wanted > SHARE_LIST_MAX)
        return EPROTO;
    auto_fd int fd = fd_reopen(request->target.fd, O_RDONLY | O_DIRECTORY);
    if (fd < 0 || lseek(fd, (off_t)position, SEEK_SET) < 0)
        return errno;
    _Alignas(struct dirent64) char buffer[4096];
    while (wanted > 0) {
        ssize_t size = getdents64(fd, buffer, sizeof buffer);
        if (size <= 0)
            return size < 0 ? errno : 0;
        for (ssize_t at = 0; at < size && wanted > 0;) {
            const struct dirent64 *entry = (const void *)(buffer + at);
            int error = put_entry(request, entry);
            if (error && error != ENOENT)
                return error;
            wanted -= !error;
            at += entry->d_reclen;
        }
    }
    return 0;
}

int serve_read_link(Request *request)
{
    char target[PATH_MAX + 1] = "";
    if (readlinkat(request->target.fd, "", target, PATH_MAX) < 0)
        return errno;
    frame_put_string(request->reply, target);
    return 0;
}

/* Returns a descriptor of the new file, which is open for writing if that is a regular one. */
static int make_file(int directory, const char *name, mode_t mode, const char *link_target)
{
    int result = -1;
    switch (mode & S_IFMT) {
    case S_IFREG:
        return openat(directory, name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, mode & ACCESSPERMS);
    case S_IFDIR:
        result = mkdirat(directory, name, mode & ACCESSPERMS);
        break;
    case S_IFLNK:
        result = symlinkat(link_target, directory, name);
        break;
    case S_IFIFO:
    case S_IFSOCK:
        result = mknodat(directory, name, mode & (S_IFMT | ACCESSPERMS), 0);
        break;
    default:
        errno = EPERM;
    }
    return result < 0 ? -1 : openat(directory, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
}

static int give_attributes(const Session *session, int fd, const ShareStat *wanted)
{
    if (session->options.ledger && fchownat(fd, "", wanted->uid, wanted->gid, AT_EMPTY_PATH) < 0)
        return errno;
    struct stat status;
    if (fstat(fd, &status) < 0)
        return errno;
    mode_t permissions = session_permissions(session, wanted->mode);
    /* In a folder, a new directory keeps the set-group-ID bit that it inherits. */
    if (S_ISLNK(status.st_mode) || session_permissions(session, status.st_mode) == permissions)
        return 0;
    FdPath path = fd_path(fd);
    return chmod(path.text, permissions) < 0 ? errno : 0;
}

int serve_make(Request *request)
{
    Session *session = request->session;
    int directory = request->target.fd;
    const char *name = request_get_name(request);
    ShareStat wanted = {.mode = frame_get_u32(request->fields)};
    wanted.uid = frame_get_u32(request->fields);
    wanted.gid = frame_get_u32(request->fields);
    const char *link_target = frame_get_string(request->fields);
    uint64_t node = frame_get_u64(request->fields);
    if (request->fields->is_bad ||
        (node && (!S_ISREG(wanted.mode) || g_tree_lookup(session->open_files, &node))))
        return EPROTO;
    if (node && session->descriptor_count >= SHARE_DESCRIPTORS_MAX)
        return ENFILE;

    int64_t cost =
        LEDGER_NAME_COST + ledger_cost(wanted.mode, S_ISLNK(wanted.mode) ? strlen(link_target) : 0);
    int error = session_charge(session, cost);
    if (error)
        return faccessat(directory, name, F_OK, AT_SYMLINK_NOFOLLOW | AT_EACCESS) == 0 ? EEXIST
                                                                                       : error;
    auto_fd int fd = make_file(directory, name, wanted.mode, link_target);
    error = fd < 0 ? errno : give_attributes(session, fd, &wanted);
    if (error) {
        if (fd >= 0)
            unlinkat(directory, name, S_ISDIR(wanted.mode) ? AT_REMOVEDIR : 0);
        session_charge(session, -cost);
        return error;
    }
    skip_own(request, name, IN_CREATE | IN_ATTRIB);
    if ((error = request_put_stat(request, directory, "")) ||
        (error = request_put_stat(request, fd, "")))
        return error;
    return node ? open_file_set(session, node, g_steal_fd(&fd), true) : 0;
}

int serve_link(Request *request)
{
    const char *name = request_get_name(request);
    ShareTarget asked = share_get_target(request->fields);
    if (request->fields->is_bad)
        return EPROTO;
    g_auto(Target) file = {.fd = -1};
    int error = target_find(request->session, asked, &file);
    if (error || (error = session_charge(request->session, LEDGER_NAME_COST)))
        return error;
    /* This follows only the link in /proc, to the very file; that may itself be a link. */
    FdPath path = fd_path(file.fd);
    if (linkat(AT_FDCWD, path.text, request->target.fd, name, AT_SYMLINK_FOLLOW) < 0) {
        error = errno;
        session_charge(request->session, -LEDGER_NAME_COST);
        return error;
    }
    skip_own(request, name, IN_CREATE);
    error = request_put_stat(request, request->target.fd, "");
    return error ? error : request_put_stat(request, file.fd, "");
}

/* What the volume gets back when this file loses a name. */
static int64_t refund_for(const ShareStat *file)
{
    bool is_last = S_ISDIR(file->mode) || file->links <= 1;
    return LEDGER_NAME_COST + (is_last ? ledger_cost(file->mode, file->size) : 0);
}

static void note_removal(const Session *session, const ShareStat *file)
{
    Ledger *ledger = session->options.ledger;
    if (ledger && S_ISREG(file->mode) && file->links <= 1 && file->size > 0)
        ledger_charge_unnamed(ledger, file->identity, ledger_cost(file->mode, file->size));
    session_charge(session, -refund_for(file));
}

int serve_remove(Request *request)
{
    const char *name = request_get_name(request);
    bool is_directory = frame_get_u32(request->fields) != 0;
    if (request->fields->is_bad)
        return EPROTO;
    ShareStat file;
    int error = session_stat(request->session, request->target.fd, name, &file);
    if (error)
        return error;
    if (unlinkat(request->target.fd, name, is_directory ? AT_REMOVEDIR : 0) < 0)
        return errno;
    skip_own(request, name, IN_DELETE);
    note_removal(request->session, &file);
    return request_put_stat(request, request->target.fd, "");
}

int serve_rename(Request *request)
{
    Session *session = request->session;
    const char *name = request_get_name(request);
    ShareTarget asked = share_get_target(request->fields);
    const char *new_name = request_get_name(request);
    uint32_t flags = frame_get_u32(request->fields);
    if (request->fields->is_bad)
        return EPROTO;
    if (flags & ~(RENAME_NOREPLACE | RENAME_EXCHANGE))
        return EINVAL;
    g_auto(Target) destination = {.fd = -1};
    ShareStat moved;
    int error = target_find(session, asked, &destination);
    if (error || (error = session_stat(session, request->target.fd, name, &moved)))
        return error;
    ShareStat replaced;
    bool replaces = flags == 0 && session_stat(session, destination.fd, new_name, &replaced) == 0 &&
                    !share_is_same_file(moved.identity, replaced.identity);
    if (renameat2(request->target.fd, name, destination.fd, new_name, flags) < 0)
        return errno;

    uint32_t both = flags & RENAME_EXCHANGE ? IN_MOVE : 0;
    const OwnChange changes[] = {{request->target.asked.node, name, IN_MOVED_FROM | both},
                                 {asked.node, new_name, IN_MOVED_TO | both}};
    watches_skip(session->watches, changes, G_N_ELEMENTS(changes));
    if (replaces)
        note_removal(session, &replaced);
    error = request_put_stat(request, request->target.fd, "");
    return error ? error : request_put_stat(request, destination.fd, "");
}
