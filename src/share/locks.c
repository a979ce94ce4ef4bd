#include "share/locks.h"

#include "base/cleanup.h"

#include <fcntl.h>
#include <sys/file.h>

/* SHARE_LOCK_SOLE claims all bytes below this, and the guest's own locks are moved above it. */
#define SOLE_SHIFT ((uint64_t)1 << 62)

typedef struct {
    uint64_t number;
    int fd;
} LockOwner;

typedef struct {
    uint32_t type;
    uint64_t first, last;
} Range;

static void lock_owner_free(void *owner)
{
    fd_clear(&((LockOwner *)owner)->fd);
    g_free(owner);
}

/* An exclusive lock needs a descriptor that can write, and the guest may ask for one later. */
static int open_description(Session *session, const OpenFile *file)
{
    if (session->descriptor_count >= SHARE_DESCRIPTORS_MAX) {
        errno = ENOLCK;
        return -1;
    }
    int fd = session->options.is_read_only ? -1 : fd_reopen(file->fd, O_RDWR);
    if (fd < 0)
        fd = fd_reopen(file->fd, O_RDONLY);
    session->descriptor_count += fd >= 0;
    return fd;
}

static LockOwner *add_owner(Session *session, OpenFile *file, uint64_t number)
{
    int fd = open_description(session, file);
    if (fd < 0)
        return NULL;
    LockOwner *owner = g_new(LockOwner, 1);
    *owner = (LockOwner){number, fd};
    g_tree_insert(file->lock_owners, &owner->number, owner);
    return owner;
}

static struct flock to_flock(Range range)
{
    off_t length = range.last == SHARE_LOCK_END ? 0 : (off_t)(range.last - range.first + 1);
    return (struct flock){
        .l_type = (short)range.type, .l_start = (off_t)range.first, .l_len = length};
}

static int claim_sole_use(Session *session, OpenFile *file)
{
    if (file->sole_fd >= 0)
        return 0;
    file->sole_fd = open_description(session, file);
    if (file->sole_fd < 0)
        return errno;
    struct flock claim = to_flock((Range){F_WRLCK, 0, SOLE_SHIFT - 1});
    if (fcntl(file->sole_fd, F_OFD_SETLK, &claim) == 0)
        return 0;
    fd_clear(&file->sole_fd);
    session->descriptor_count--;
    return EBUSY;
}

static int test_lock(Request *request, int fd, Range range, uint64_t shift)
{
    struct flock found = to_flock(range);
    if (fcntl(fd, F_OFD_GETLK, &found) < 0)
        return errno;
    uint64_t first = (uint64_t)found.l_start - shift;
    frame_put_u32(request->reply, (uint32_t)found.l_type);
    frame_put_u64(request->reply, first);
    frame_put_u64(request->reply,
                  found.l_len == 0 ? SHARE_LOCK_END : first + (uint64_t)found.l_len - 1);
    return 0;
}

static int set_lock(int fd, uint32_t flags, Range range)
{
    static const int operations[] = {[F_RDLCK] = LOCK_SH, [F_WRLCK] = LOCK_EX, [F_UNLCK] = LOCK_UN};
    struct flock wanted = to_flock(range);
    int result = flags & SHARE_LOCK_FLOCK ? flock(fd, operations[range.type] | LOCK_NB)
                                          : fcntl(fd, F_OFD_SETLK, &wanted);
    if (result == 0)
        return 0;
    return errno == EACCES ? EAGAIN : errno;
}

int serve_lock(Request *request)
{
    Session *session = request->session;
    OpenFile *file = request->target.open;
    uint64_t number = frame_get_u64(request->fields);
    uint32_t flags = frame_get_u32(request->fields);
    Range range = {frame_get_u32(request->fields)};
    range.first = frame_get_u64(request->fields);
    range.last = frame_get_u64(request->fields);
    if (request->fields->is_bad || range.type > F_UNLCK || range.first > range.last ||
        range.last > SHARE_LOCK_END)
        return EPROTO;
    if (!file->lock_owners)
        file->lock_owners = g_tree_new_full(compare_numbers, NULL, NULL, lock_owner_free);
    LockOwner *owner = g_tree_lookup(file->lock_owners, &number);
    bool unlocks = range.type == F_UNLCK && !(flags & SHARE_LOCK_TEST);
    if (unlocks && range.first == 0 && range.last == SHARE_LOCK_END) {
        session->descriptor_count -= (size_t)g_tree_remove(file->lock_owners, &number);
        return 0;
    }

    uint64_t shift = flags & SHARE_LOCK_SOLE ? SOLE_SHIFT : 0;
    int error = shift ? claim_sole_use(session, file) : 0;
    if (error)
        return error;
    range.first = MIN(range.first + shift, SHARE_LOCK_END);
    range.last = MIN(range.last + shift, SHARE_LOCK_END);
    if (flags & SHARE_LOCK_TEST)
        return test_lock(request, owner ? owner->fd : file->fd, range, shift);
    if (owner || unlocks)
        return owner ? set_lock(owner->fd, flags, range) : 0;
    owner = add_owner(session, file, number);
    if (!owner)
        return errno;
    error = set_lock(owner->fd, flags, range);
    if (error)
        session->descriptor_count -= (size_t)g_tree_remove(file->lock_owners, &number);
    return error;
}
