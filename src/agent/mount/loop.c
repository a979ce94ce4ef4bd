#include "agent/mount/loop.h"

#include "agent/mount/cache.h"
#include "agent/mount/contents.h"
#include "agent/mount/directories.h"
#include "agent/mount/handles.h"
#include "agent/mount/kernel.h"
#include "agent/mount/locks.h"
#include "agent/mount/mailbox.h"
#include "agent/mount/nodes.h"
#include "agent/mount/notifier.h"
#include "agent/mount/orphans.h"
#include "agent/system.h"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/mount.h>
#include <sys/stat.h>

#define PAGE_BYTES 4096
#define REQUEST_SIZE_MAX (SHARE_DATA_MAX + PAGE_BYTES)
/* The version whose layouts this code knows. */
#define FUSE_MINOR_VERSION 36
#define CALLS_BETWEEN_POLLS 8

/* Not FUSE_WRITEBACK_CACHE: with it, the kernel ignores the size and times that others give a file.
 */
static int handle_init(const Call *call)
{
    const struct fuse_init_in *offer = call->body;
    struct fuse_init_out reply = {
        .major = FUSE_KERNEL_VERSION,
        .minor = FUSE_MINOR_VERSION,
        .max_readahead = offer->max_readahead,
        .flags = offer->flags & (FUSE_ASYNC_READ | FUSE_POSIX_LOCKS | FUSE_FLOCK_LOCKS |
                                 FUSE_BIG_WRITES | FUSE_MAX_PAGES | FUSE_AUTO_INVAL_DATA |
                                 FUSE_DO_READDIRPLUS | FUSE_PARALLEL_DIROPS | FUSE_CACHE_SYMLINKS |
                                 FUSE_NO_OPENDIR_SUPPORT | FUSE_HANDLE_KILLPRIV_V2),
        /* A release that waited behind read-ahead would keep its flock for that long. */
        .max_background = 256,
        .congestion_threshold = 192,
        .max_write = SHARE_DATA_MAX,
        .time_gran = 1,
        .max_pages = SHARE_DATA_MAX / PAGE_BYTES,
    };
    return kernel_reply(call, &reply, sizeof reply);
}

/* All others get ENOSYS, and the kernel does without them. So it opens directories by itself, and
 * caches their listings. */
static const struct {
    CallHandler handle;
    bool needs_no_node;
} handlers[] = {
    [FUSE_INIT] = {handle_init, true},
    [FUSE_FORGET] = {handle_forget, true},
    [FUSE_BATCH_FORGET] = {handle_batch_forget, true},
    [FUSE_INTERRUPT] = {handle_interrupt, true},
    [FUSE_LOOKUP] = {handle_lookup},
    [FUSE_READDIRPLUS] = {handle_readdirplus},
    [FUSE_READLINK] = {handle_readlink},
    [FUSE_CREATE] = {handle_create},
    [FUSE_MKNOD] = {handle_mknod},
    [FUSE_MKDIR] = {handle_mkdir},
    [FUSE_SYMLINK] = {handle_symlink},
    [FUSE_LINK] = {handle_link},
    [FUSE_UNLINK] = {handle_remove},
    [FUSE_RMDIR] = {handle_remove},
    [FUSE_RENAME] = {handle_rename},
    [FUSE_RENAME2] = {handle_rename},
    [FUSE_GETATTR] = {handle_getattr},
    [FUSE_SETATTR] = {handle_setattr},
    [FUSE_OPEN] = {handle_open},
    [FUSE_READ] = {handle_read},
    [FUSE_WRITE] = {handle_write},
    [FUSE_FALLOCATE] = {handle_fallocate},
    [FUSE_FLUSH] = {handle_flush},
    [FUSE_RELEASE] = {handle_release},
    [FUSE_FSYNC] = {handle_fsync},
    [FUSE_FSYNCDIR] = {handle_fsync},
    [FUSE_STATFS] = {handle_statfs},
    [FUSE_GETLK] = {handle_getlk},
    [FUSE_SETLK] = {handle_setlk},
    [FUSE_SETLKW] = {handle_setlk},
};

static int dispatch(Mount *mount, const struct fuse_in_header *header)
{
    if (header->opcode >= COUNT_OF(handlers) || !handlers[header->opcode].handle)
        return ENOSYS;
    Call call = {mount, header, node_find(&mount->nodes, header->nodeid), header + 1};
    if (!call.node && !handlers[header->opcode].needs_no_node)
        return ESTALE;
    return handlers[header->opcode].handle(&call);
}

/* A program that has its answer often asks again before this thread goes on, so it reads a few
 * times before it polls. False once the kernel has ended the mount. */
static bool serve_kernel(Mount *mount, struct fuse_in_header *request)
{
    for (int i = 0; i < CALLS_BETWEEN_POLLS; i++) {
        if (read(mount->device, request, REQUEST_SIZE_MAX) < 0)
            return errno != ENODEV;
        int outcome = dispatch(mount, request);
        if (outcome != REPLIED)
            kernel_send(mount->device, request->unique, outcome, NULL, 0);
        uplink_step(mount, false);
    }
    return true;
}

static void note_reopened(__attribute__((unused)) Mount *mount, Node *node,
                          __attribute__((unused)) Frame *request, Reply *reply)
{
    node->is_open_there = !reply->error;
}

static void restore(Mount *mount, bool is_first, bool is_clone)
{
    if (is_first)
        return;
    Node *node;
    LIST_FOREACH(node, &mount->nodes.all, of_mount)
    if (!LIST_EMPTY(&node->handles) && node->local_fd < 0)
        handles_begin_open(mount, node, note_reopened);
    locks_reclaim(mount, is_clone);
    cache_revalidate(mount, true);
}

/* With nothing under way, no request is in a snapshot twice: once done, and once to be done by each
 * copy. */
static void hold(Mount *mount)
{
    if (uplink_is_connected(mount)) {
        orphans_copy_all(mount);
        uplink_flush(mount);
    }
    Mailbox *mailbox = mount->mailbox;
    SCOPE_MAILBOX_LOCK;
    mailbox->is_held = true;
    pthread_cond_broadcast(&mailbox_changed);
    while (mailbox->should_hold && !mailbox->should_end)
        pthread_cond_wait(&mailbox_changed, &mailbox_lock);
    mailbox->is_held = false;
}

static void catch_up(Mount *mount, uint64_t count)
{
    /* Until something has been looked at, there is nothing to be out of date. */
    Node *root = node_find(&mount->nodes, FUSE_ROOT_ID);
    if (uplink_is_connected(mount) && root->status.links > 0) {
        uplink_begin(mount, SHARE_SPACE, root, NULL);
        uplink_flush(mount);
        cache_tidy(mount);
    }
    notify_then_catch_up(mount, count);
}

/* False if it is to end. */
static bool serve_mail(Mount *mount, uint64_t *catch_ups_begun)
{
    eventfd_read(mount->mailbox->doorbell, &(eventfd_t){0});
    pthread_mutex_lock(&mailbox_lock);
    Mailbox mail = *mount->mailbox;
    pthread_mutex_unlock(&mailbox_lock);
    uplink_check_mail(mount);
    if (mail.should_end)
        return false;
    if (mail.catch_ups_asked > *catch_ups_begun)
        catch_up(mount, *catch_ups_begun = mail.catch_ups_asked);
    if (mail.should_hold)
        hold(mount);
    return true;
}

void mount_run(Mount *mount)
{
    auto_free struct fuse_in_header *request = malloc(REQUEST_SIZE_MAX);
    uint64_t catch_ups_begun = 0;
    for (int64_t retry_at = 0; request;) {
        bool has_waiters = !TAILQ_EMPTY(&mount->waiters) && uplink_is_connected(mount);
        struct pollfd waits[] = {
            {mount->mailbox->doorbell, POLLIN}, uplink_poll_entry(mount), {mount->device, POLLIN}};
        poll(waits, COUNT_OF(waits), has_waiters ? LOCK_RETRY_MS : uplink_timeout_ms(mount));
        if (waits[0].revents && !serve_mail(mount, &catch_ups_begun))
            return;
        uplink_step(mount, waits[1].revents != 0);
        if (waits[2].revents && !serve_kernel(mount, request))
            return;
        if (!TAILQ_EMPTY(&mount->waiters) && monotonic_ms() >= retry_at) {
            locks_retry_waiters(mount);
            retry_at = monotonic_ms() + LOCK_RETRY_MS;
        }
        cache_tidy(mount);
        uplink_step(mount, false);
    }
}

static bool attach(Mount *own, const char *path)
{
    char options[128];
    snprintf(options, sizeof options,
             "fd=%d,rootmode=%o,user_id=0,group_id=0,allow_other,default_permissions,max_read=%zu",
             own->device, S_IFDIR, SHARE_DATA_MAX);
    /* Root in one sandbox must not hand privileges to a user of another. */
    unsigned long flags = MS_NOSUID | MS_NODEV | MS_NOATIME;
    if (!make_directories(path, 0755) ||
        mount(own->flags & MOUNT_FOLDER ? "folder" : "volume", path, "fuse.space",
              own->flags & MOUNT_READ_ONLY ? flags | MS_RDONLY : flags, options) < 0)
        return false;
    own->root_fd = open(path, O_PATH | O_CLOEXEC);
    return own->root_fd >= 0;
}

Mount *mount_new(Mailbox *mailbox, uid_t uid, gid_t gid)
{
    static const UplinkEvents events = {restore, cache_take_notice, cache_distrust};
    Mount *mount = malloc(sizeof *mount);
    if (!mount)
        return NULL;
    *mount =
        (Mount){mailbox->flags,    uid, gid, open("/dev/fuse", O_RDWR | O_NONBLOCK | O_CLOEXEC), -1,
                .mailbox = mailbox};
    TAILQ_INIT(&mount->waiters);
    if (mount->device >= 0 && nodes_init(&mount->nodes) && (mount->uplink = uplink_new(&events)) &&
        (mount->notifier = notifier_new(mount->device, mailbox)) && attach(mount, mailbox->path))
        return mount;
    int error = errno;
    mount_free(mount);
    errno = error;
    return NULL;
}

void mount_free(Mount *mount)
{
    if (mount->root_fd >= 0) {
        char path[32];
        snprintf(path, sizeof path, "/proc/self/fd/%d", mount->root_fd);
        umount2(path, MNT_FORCE | MNT_DETACH);
    }
    notifier_free(mount->notifier);
    close_fd(&mount->device);
    close_fd(&mount->root_fd);
    uplink_free(mount->uplink);
    nodes_done(&mount->nodes);
    for (Waiter *waiter; (waiter = TAILQ_FIRST(&mount->waiters)); free(waiter))
        TAILQ_REMOVE(&mount->waiters, waiter, of_mount);
    free(mount);
}
