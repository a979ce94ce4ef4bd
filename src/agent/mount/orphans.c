#include "agent/mount/orphans.h"

#include "agent/mount/kernel.h"
#include "agent/mount/nodes.h"
#include "agent/mount/uplink.h"
#include "agent/system.h"

#include <fcntl.h>
#include <sys/stat.h>

/* For each mount and snapshot, which has only so long. */
#define COPIED_BYTES_MAX ((uint64_t)256 << 20)

static bool copy_contents(Mount *mount, const Node *node, int fd)
{
    for (uint64_t offset = 0; offset < node->status.size; offset += SHARE_DATA_MAX) {
        FrameWriter *fields = uplink_begin(mount, SHARE_READ, node, NULL);
        frame_put_u64(fields, offset);
        frame_put_u32(fields, SHARE_DATA_MAX);
        Reply reply = uplink_flush(mount);
        size_t size = 0;
        const void *data = frame_get_rest(&reply.fields, &size);
        if (reply.error ? !fail_with(reply.error) : !write_all(fd, data, size))
            return false;
    }
    return true;
}

static bool copy(Mount *mount, Node *node)
{
    auto_fd int fd = open("/", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    if (fd < 0 || !copy_contents(mount, node, fd))
        return false;
    node->local_fd = take_fd(&fd);
    node->is_open_there = false;
    for (Lock *lock; (lock = LIST_FIRST(&node->locks)); free(lock))
        LIST_REMOVE(lock, of_node);
    uplink_begin(mount, SHARE_CLOSE, node, NULL);
    return true;
}

void orphans_copy_all(Mount *mount)
{
    uint64_t room = COPIED_BYTES_MAX;
    Node *node;
    LIST_FOREACH(node, &mount->nodes.all, of_mount)
    {
        if (!node->is_open_there || !LIST_EMPTY(&node->names))
            continue;
        uplink_begin(mount, SHARE_STAT, node, NULL);
        Reply reply = uplink_flush(mount);
        ShareStat status = share_get_stat(&reply.fields);
        if (reply_outcome(&reply) || status.links > 0)
            continue;
        node_set_status(node, &status);
        if ((status.size <= room || fail_with(EFBIG)) && copy(mount, node))
            room -= status.size;
        else
            report_failure("keep a removed file of a mount through the snapshot");
    }
}

int orphan_reply_attributes(const Call *call)
{
    struct stat status;
    if (fstat(call->node->local_fd, &status) < 0)
        return errno;
    call->node->status.size = (uint64_t)status.st_size;
    call->node->status.blocks = (uint64_t)status.st_blocks;
    return kernel_reply_attributes(call, false);
}

int orphan_set(const Call *call, uint32_t flags, const ShareStat *wanted)
{
    if (flags & SHARE_SET_SIZE && ftruncate(call->node->local_fd, (off_t)wanted->size) < 0)
        return errno;
    ShareStat *status = &call->node->status;
    ShareTime now = {realtime_microseconds() / 1000000};
    *status = *wanted;
    if (status->accessed.nanoseconds == UTIME_NOW)
        status->accessed = now;
    if (status->modified.nanoseconds == UTIME_NOW)
        status->modified = now;
    return orphan_reply_attributes(call);
}

int orphan_read(const Call *call)
{
    const struct fuse_read_in *request = call->body;
    auto_free void *data = malloc(request->size);
    ssize_t size =
        data ? pread(call->node->local_fd, data, request->size, (off_t)request->offset) : -1;
    return size < 0 ? errno : kernel_reply(call, data, (size_t)size);
}

int orphan_write(const Call *call)
{
    const struct fuse_write_in *request = call->body;
    ssize_t size = pwrite(call->node->local_fd, request + 1, request->size, (off_t)request->offset);
    struct fuse_write_out reply = {(uint32_t)size};
    return size < 0 ? errno : kernel_reply(call, &reply, sizeof reply);
}

int orphan_allocate(const Call *call)
{
    const struct fuse_fallocate_in *request = call->body;
    int result = fallocate(call->node->local_fd, (int)request->mode, (off_t)request->offset,
                           (off_t)request->length);
    return result < 0 ? errno : 0;
}
