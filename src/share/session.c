#include "share/session.h"

#include "base/cleanup.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

int compare_numbers(const void *one, const void *other, G_GNUC_UNUSED void *unused)
{
    uint64_t left = *(const uint64_t *)one;
    uint64_t right = *(const uint64_t *)other;
    return (left > right) - (left < right);
}

FdPath fd_path(int fd)
{
    FdPath path;
    g_snprintf(path.text, sizeof path.text, "/proc/self/fd/%d", fd);
    return path;
}

int fd_reopen(int fd, int flags)
{
    FdPath path = fd_path(fd);
    /* O_NONBLOCK: another process's lease on the file must not hold the server up. */
    return open(path.text, flags | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
}

static ShareTime time_of(struct statx_timestamp time)
{
    return (ShareTime){time.tv_sec, time.tv_nsec};
}

static ShareIdentity identity_of(const Session *session, const struct statx *status)
{
    ShareIdentity identity = {status->stx_ino};
    /* A folder may hold other filesystems, whose inode numbers repeat those of its own. */
    dev_t device = makedev(status->stx_dev_major, status->stx_dev_minor);
    if (device != session->root_device)
        identity.inode ^= (uint64_t)device << 40;
    if (status->stx_mask & STATX_BTIME)
        identity.birth =
            (uint64_t)status->stx_btime.tv_sec * 1000000000 + status->stx_btime.tv_nsec;
    return identity;
}

int session_stat(const Session *session, int fd, const char *name, ShareStat *ret)
{
    struct statx status;
    if (statx(fd, name, AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT,
              STATX_BASIC_STATS | STATX_BTIME, &status) < 0)
        return errno;
    bool keeps_owners = session->options.ledger != NULL;
    *ret = (ShareStat){
        .identity = identity_of(session, &status),
        .size = status.stx_size,
        .blocks = status.stx_blocks,
        .accessed = time_of(status.stx_atime),
        .modified = time_of(status.stx_mtime),
        .changed = time_of(status.stx_ctime),
        .mode = status.stx_mode,
        .uid = keeps_owners ? status.stx_uid : SHARE_DEFAULT_OWNER,
        .gid = keeps_owners ? status.stx_gid : SHARE_DEFAULT_OWNER,
        .links = status.stx_nlink,
    };
    return 0;
}

int request_put_stat(Request *request, int fd, const char *name)
{
    ShareStat status;
    int error = session_stat(request->session, fd, name, &status);
    if (!error)
        share_put_stat(request->reply, &status);
    return error;
}

static int open_beneath(int root_fd, const char *path)
{
    struct open_how how = {.flags = O_PATH | O_NOFOLLOW | O_CLOEXEC,
                           .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS};
    return (int)syscall(SYS_openat2, root_fd, path, &how, sizeof how);
}

int target_find(Session *session, ShareTarget asked, Target *ret)
{
    *ret = (Target){asked, -1, g_tree_lookup(session->open_files, &asked.node)};
    ret->fd = ret->open ? ret->open->fd : open_beneath(session->options.root_fd, asked.path);
    /* The guest knew a file there, so its view is out of date. ESTALE makes its kernel look again.
     */
    bool is_known = asked.identity.inode != 0;
    if (ret->fd < 0)
        return is_known && (errno == ENOENT || errno == ENOTDIR || errno == ELOOP) ? ESTALE : errno;
    int error = session_stat(session, ret->fd, "", &ret->status);
    if (error || ret->open || !is_known)
        return error;
    return share_is_same_file(asked.identity, ret->status.identity) ? 0 : ESTALE;
}

void target_done(Target *target)
{
    if (!target->open)
        fd_clear(&target->fd);
}

const char *target_name(const Target *target)
{
    const char *slash = strrchr(target->asked.path, '/');
    return slash ? slash + 1 : target->asked.path;
}

const char *request_get_name(Request *request)
{
    const char *name = frame_get_string(request->fields);
    request->fields->is_bad |=
        !*name || strchr(name, '/') || g_str_equal(name, ".") || g_str_equal(name, "..");
    return name;
}

mode_t session_permissions(const Session *session, uint32_t mode)
{
    return mode & (session->options.ledger ? ALLPERMS : ALLPERMS & ~(S_ISUID | S_ISGID));
}

int session_charge(const Session *session, int64_t size)
{
    return session->options.ledger ? ledger_charge(session->options.ledger, size) : 0;
}
