#include "share/watches.h"

#include "base/cleanup.h"

#include <linux/magic.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/vfs.h>

#define ZFS_SUPER_MAGIC 0x2fc12fc1
#define NAME_EVENTS (IN_CREATE | IN_DELETE | IN_MOVED_FROM | IN_MOVED_TO)
#define CONTENT_EVENTS (IN_MODIFY | IN_ATTRIB)
/* So that a writer who never pauses cannot keep the server from its guest. */
#define READS_MAX 16

typedef struct {
    uint64_t node, descriptor;
} Watch;

struct Watches {
    int fd;
    GTree *by_node; /* owns them */
    GTree *by_descriptor;
    FrameWriter notices; /* not yet collected */
};

Watches *watches_new(void)
{
    Watches *watches = g_new0(Watches, 1);
    watches->fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    watches->by_node = g_tree_new_full(compare_numbers, NULL, NULL, g_free);
    watches->by_descriptor = g_tree_new_full(compare_numbers, NULL, NULL, NULL);
    return watches;
}

void watches_free(Watches *watches)
{
    fd_clear(&watches->fd);
    g_tree_destroy(watches->by_descriptor);
    g_tree_destroy(watches->by_node);
    frame_writer_done(&watches->notices);
    g_free(watches);
}

int watches_fd(const Watches *watches)
{
    return watches->fd;
}

/* On any other filesystem, such as NFS, files change without this kernel's knowledge. */
static bool is_local(int fd)
{
    static const uint32_t types[] = {EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC,
                                     F2FS_SUPER_MAGIC, ZFS_SUPER_MAGIC, OVERLAYFS_SUPER_MAGIC,
                                     TMPFS_MAGIC};
    struct statfs filesystem;
    if (fstatfs(fd, &filesystem) < 0)
        return false;
    for (size_t i = 0; i < G_N_ELEMENTS(types); i++)
        if ((uint32_t)filesystem.f_type == types[i])
            return true;
    return false;
}

static void forget(Watches *watches, const Watch *watch)
{
    uint64_t node = watch->node;
    g_tree_remove(watches->by_descriptor, &watch->descriptor);
    g_tree_remove(watches->by_node, &node);
}

void watches_remove(Watches *watches, uint64_t node)
{
    const Watch *watch = g_tree_lookup(watches->by_node, &node);
    if (!watch)
        return;
    inotify_rm_watch(watches->fd, (int)watch->descriptor);
    forget(watches, watch);
}

bool watches_add(Watches *watches, const Target *directory)
{
    uint64_t node = directory->asked.node;
    if (g_tree_lookup(watches->by_node, &node))
        return true;
    if (g_tree_nnodes(watches->by_node) >= SHARE_WATCHES_MAX || !is_local(directory->fd))
        return false;
    FdPath path = fd_path(directory->fd);
    /* IN_MASK_CREATE: a directory that is bound in twice is watched for its first node only. */
    int descriptor = inotify_add_watch(watches->fd, path.text,
                                       NAME_EVENTS | CONTENT_EVENTS | IN_ONLYDIR | IN_EXCL_UNLINK |
                                           IN_MASK_CREATE);
    if (descriptor < 0)
        return false;
    Watch *watch = g_new(Watch, 1);
    *watch = (Watch){node, (uint64_t)descriptor};
    g_tree_insert(watches->by_node, &watch->node, watch);
    g_tree_insert(watches->by_descriptor, &watch->descriptor, watch);
    return true;
}

static void put_notice(Watches *watches, uint64_t node, ShareChange change, const char *name)
{
    frame_begin(&watches->notices, SHARE_CHANGED);
    frame_put_u64(&watches->notices, node);
    frame_put_u32(&watches->notices, change);
    frame_put_string(&watches->notices, name);
}

static void take_event(Watches *watches, const struct inotify_event *event, const OwnChange *own,
                       size_t own_count)
{
    if (event->mask & IN_Q_OVERFLOW)
        put_notice(watches, 0, SHARE_CHANGE_UNKNOWN, "");
    const Watch *watch = g_tree_lookup(watches->by_descriptor, &(uint64_t){(uint64_t)event->wd});
    if (!watch)
        return;
    if (event->mask & IN_IGNORED) {
        forget(watches, watch);
        return;
    }
    const char *name = event->len > 0 ? event->name : "";
    for (size_t i = 0; i < own_count; i++)
        if (own[i].directory == watch->node && own[i].events & event->mask &&
            g_str_equal(own[i].name, name))
            return;
    put_notice(watches, watch->node,
               event->mask & NAME_EVENTS ? SHARE_CHANGE_NAME : SHARE_CHANGE_CONTENTS, name);
}

void watches_skip(Watches *watches, const OwnChange *changes, size_t count)
{
    _Alignas(struct inotify_event) char buffer[65536];
    for (int i = 0; i < READS_MAX; i++) {
        ssize_t size = read(watches->fd, buffer, sizeof buffer);
        for (ssize_t at = 0; at < size;) {
            const struct inotify_event *event = (const void *)(buffer + at);
            take_event(watches, event, changes, count);
            at += (ssize_t)(sizeof *event + event->len);
        }
        if (size < (ssize_t)sizeof buffer / 2)
            return;
    }
}

void watches_collect(Watches *watches, FrameWriter *output)
{
    watches_skip(watches, NULL, 0);
    FrameBuffer notices = {watches->notices.data, .end = watches->notices.size};
    for (Frame notice; frame_buffer_next(&notices, &notice) == FRAME_READY;) {
        frame_begin(output, notice.type);
        frame_put_rest(output, notice.unread, notice.unread_size);
    }
    output->is_bad |= watches->notices.is_bad;
    frame_writer_reset(&watches->notices);
}
