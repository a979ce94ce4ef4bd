#include "agent/mount/contents.h"

#include "agent/mount/handles.h"
#include "agent/mount/kernel.h"
#include "agent/mount/locks.h"
#include "agent/mount/nodes.h"
#include "agent/mount/notifier.h"
#include "agent/mount/orphans.h"
#include "agent/system.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>

#define STATFS_BLOCK_SIZE 4096
#define READ_AHEAD_KIB "2048"

/* Sends the batch, whose last reply is the node's status. */
static int flush_for_status(const Call *call, bool *ret_has_changed)
{
    Reply reply = uplink_flush(call->mount);
    ShareStat status = share_get_stat(&reply.fields);
    int error = reply_outcome(&reply);
    if (!error)
        *ret_has_changed = node_set_status(call->node, &status);
    return error;
}

int handle_getattr(const Call *call)
{
    Node *node = call->node;
    if (node->local_fd >= 0)
        return orphan_reply_attributes(call);
    bool is_known = node->is_current && node->deferred_count == 0 && node_is_trusted(node);
    if (is_known || (node->is_removed && !node->is_open_there))
        return kernel_reply_attributes(call, false);
    uplink_begin(call->mount, SHARE_STAT, node, NULL);
    bool has_changed = false;
    int error = flush_for_status(call, &has_changed);
    node->has_stale_pages |= has_changed && !node_is_trusted(node);
    return error ? error : kernel_reply_attributes(call, false);
}

static void finish_deferred(Mount *mount, Node *node, __attribute__((unused)) Frame *request,
                            Reply *reply)
{
    if (!node)
        return;
    ShareStat status = share_get_stat(&reply->fields);
    int error = reply_outcome(reply);
    node->deferred_count--;
    if (!error) {
        node_set_status(node, &status);
        return;
    }
    Handle *handle;
    LIST_FOREACH(handle, &node->handles, of_node)
    if (handle->writes && !handle->error)
        handle->error = error;
    /* The kernel's cache has what the file did not get. */
    node->is_invalidated = false;
    notify_node(mount, node);
}

static FrameWriter *begin_change(const Call *call, uint32_t type, bool is_deferred)
{
    call->node->deferred_count += is_deferred;
    return uplink_begin(call->mount, type, call->node, is_deferred ? finish_deferred : NULL);
}

static void begin_set(const Call *call, uint32_t flags, const ShareStat *wanted, bool is_deferred)
{
    FrameWriter *fields = begin_change(call, SHARE_SET, is_deferred);
    frame_put_u32(fields, flags);
    share_put_stat(fields, wanted);
}

static uint32_t without_privileges(uint32_t mode)
{
    return mode & ~(mode & S_IXGRP ? S_ISUID | S_ISGID : S_ISUID);
}

static ShareTime time_to_set(uint64_t seconds, uint32_t nanoseconds, bool is_now)
{
    return (ShareTime){(int64_t)seconds, is_now ? UTIME_NOW : nanoseconds};
}

/* Changes `status` as the request asks, and returns the SHARE_SET_ flags for that. */
static uint32_t apply_setattr(const Call *call, ShareStat *status)
{
    const struct fuse_setattr_in *request = call->body;
    uint32_t valid = request->valid;
    uint32_t flags = 0;
    if (valid & FATTR_MODE) {
        status->mode = (status->mode & S_IFMT) | (request->mode & ALLPERMS);
        flags |= SHARE_SET_MODE;
    } else if (valid & FATTR_KILL_SUIDGID && without_privileges(status->mode) != status->mode) {
        status->mode = without_privileges(status->mode);
        flags |= SHARE_SET_MODE;
    }
    if (valid & FATTR_UID) {
        status->uid = owner_to_server(request->uid, call->mount->uid);
        flags |= SHARE_SET_UID;
    }
    if (valid & FATTR_GID) {
        status->gid = owner_to_server(request->gid, call->mount->gid);
        flags |= SHARE_SET_GID;
    }
    if (valid & FATTR_SIZE) {
        status->size = request->size;
        flags |= SHARE_SET_SIZE;
    }
    if (valid & FATTR_ATIME) {
        status->accessed = time_to_set(request->atime, request->atimensec, valid & FATTR_ATIME_NOW);
        flags |= SHARE_SET_ACCESSED;
    }
    if (valid & FATTR_MTIME) {
        status->modified = time_to_set(request->mtime, request->mtimensec, valid & FATTR_MTIME_NOW);
        flags |= SHARE_SET_MODIFIED;
    }
    return flags;
}

int handle_setattr(const Call *call)
{
    const struct fuse_setattr_in *request = call->body;
    Node *node = call->node;
    ShareStat wanted = node->status;
    uint32_t flags = apply_setattr(call, &wanted);
    if (node->local_fd >= 0)
        return orphan_set(call, flags, &wanted);
    int error = request->valid & FATTR_FH
                    ? handles_ensure_open(call->mount, node, handle_of(request->fh))
                    : 0;
    if (error)
        return error;
    /* Unpacking sets the times, owner and mode of each new file before it closes it. */
    const Handle *newest = LIST_FIRST(&node->handles);
    bool is_deferred = newest && newest->is_creator && node->is_open_there &&
                       uplink_is_roomy(call->mount) &&
                       !(request->valid & (FATTR_SIZE | FATTR_ATIME_NOW | FATTR_MTIME_NOW));
    begin_set(call, flags, &wanted, is_deferred);
    if (is_deferred) {
        if (call->mount->flags & MOUNT_FOLDER)
            wanted.uid = wanted.gid = SHARE_DEFAULT_OWNER;
        node->status = wanted;
    } else if ((error = flush_for_status(call, &(bool){false}))) {
        return error;
    }
    return kernel_reply_attributes(call, is_deferred);
}

/* FUSE's default of 128 KiB makes four times the round trips. Few mounts need it, and it is slow to
 * set, so it waits for a large file. */
static void read_far_ahead(Mount *mount)
{
    struct statx root;
    char path[64];
    mount->reads_far_ahead = true;
    if (statx(mount->root_fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, 0, &root) < 0)
        return;
    snprintf(path, sizeof path, "/sys/class/bdi/%u:%u/read_ahead_kb", root.stx_dev_major,
             root.stx_dev_minor);
    write_setting(AT_FDCWD, path, READ_AHEAD_KIB);
}

static void close_handle(Mount *mount, Node *node, Handle *handle)
{
    LIST_REMOVE(handle, of_node);
    free(handle);
    if (!LIST_EMPTY(&node->handles) || !node->is_open_there)
        return;
    node->is_open_there = false;
    uplink_begin(mount, SHARE_CLOSE, node, NULL);
}

int handle_open(const Call *call)
{
    const struct fuse_open_in *request = call->body;
    Mount *mount = call->mount;
    Node *node = call->node;
    Handle *handle = malloc(sizeof *handle);
    if (!handle)
        return ENOMEM;
    *handle = (Handle){.writes = (request->flags & O_ACCMODE) != O_RDONLY};
    LIST_INSERT_HEAD(&node->handles, handle, of_node);
    if (node->local_fd < 0) {
        handles_begin_open(mount, node, NULL);
        bool has_changed = false;
        int error = flush_for_status(call, &has_changed);
        if (error) {
            close_handle(mount, node, handle);
            return error;
        }
        node->is_open_there = true;
        node->has_stale_pages |= has_changed;
    }
    if (node->has_stale_pages)
        notify_attributes_now(mount, node);
    if (node->status.size > SHARE_DATA_MAX && !mount->reads_far_ahead)
        read_far_ahead(mount);
    struct fuse_open_out reply = {(uintptr_t)handle, node->has_stale_pages ? 0 : FOPEN_KEEP_CACHE};
    node->has_stale_pages = false;
    return kernel_reply(call, &reply, sizeof reply);
}

int handle_read(const Call *call)
{
    const struct fuse_read_in *request = call->body;
    int error = handles_ensure_open(call->mount, call->node, handle_of(request->fh));
    if (error || call->node->local_fd >= 0)
        return error ? error : orphan_read(call);
    FrameWriter *fields = uplink_begin(call->mount, SHARE_READ, call->node, NULL);
    frame_put_u64(fields, request->offset);
    frame_put_u32(fields, request->size);
    Reply reply = uplink_flush(call->mount);
    size_t size = 0;
    const void *data = frame_get_rest(&reply.fields, &size);
    call->node->is_invalidated = false;
    if (reply.error || size > request->size)
        return reply.error ? reply.error : EIO;
    return kernel_reply(call, data, size);
}

static int take_error(Handle *handle)
{
    int error = handle->error;
    handle->error = 0;
    return error;
}

int handle_write(const Call *call)
{
    const struct fuse_write_in *request = call->body;
    Mount *mount = call->mount;
    Node *node = call->node;
    Handle *handle = handle_of(request->fh);
    bool is_from_mapping = request->write_flags & FUSE_WRITE_CACHE;
    int error = handles_ensure_open(mount, node, handle);
    if (error || (!is_from_mapping && (error = take_error(handle))))
        return error;
    if (node->local_fd >= 0)
        return orphan_write(call);
    if (request->write_flags & FUSE_WRITE_KILL_SUIDGID &&
        without_privileges(node->status.mode) != node->status.mode) {
        node->status.mode = without_privileges(node->status.mode);
        begin_set(call, SHARE_SET_MODE, &node->status, true);
        notify_attributes_now(mount, node);
    }

    /* The server may have to make room for a write far past the end, too. */
    uint64_t end = request->offset + request->size;
    bool is_deferred =
        uplink_is_roomy(mount) && request->offset <= node->status.size + SHARE_DATA_MAX;
    frame_put_u64(begin_change(call, SHARE_WRITE, is_deferred), request->offset);
    bool is_copied = uplink_put_data(mount, request->flags & O_APPEND && !is_from_mapping,
                                     request + 1, request->size);
    if (!is_deferred && (error = flush_for_status(call, &(bool){false})))
        return error;
    if (is_deferred && end > node->status.size)
        node->status.size = end;
    kernel_reply(call, &(struct fuse_write_out){request->size}, sizeof(struct fuse_write_out));
    if (!is_copied)
        uplink_flush(mount);
    return REPLIED;
}

int handle_fallocate(const Call *call)
{
    const struct fuse_fallocate_in *request = call->body;
    int error = handles_ensure_open(call->mount, call->node, handle_of(request->fh));
    if (error || call->node->local_fd >= 0)
        return error ? error : orphan_allocate(call);
    FrameWriter *fields = begin_change(call, SHARE_ALLOCATE, false);
    frame_put_u32(fields, request->mode);
    frame_put_u64(fields, request->offset);
    frame_put_u64(fields, request->length);
    return flush_for_status(call, &(bool){false});
}

int handle_flush(const Call *call)
{
    const struct fuse_flush_in *request = call->body;
    Handle *handle = handle_of(request->fh);
    locks_drop_owner(call->mount, call->node, request->lock_owner);
    if (handle->writes && call->node->deferred_count > 0)
        uplink_flush(call->mount);
    return take_error(handle);
}

int handle_release(const Call *call)
{
    Handle *handle = handle_of(((const struct fuse_release_in *)call->body)->fh);
    locks_drop_handle(call->mount, call->node, handle);
    /* What a mapping wrote after the last close. */
    if (handle->writes && call->node->deferred_count > 0)
        uplink_flush(call->mount);
    close_handle(call->mount, call->node, handle);
    return 0;
}

int handle_fsync(const Call *call)
{
    const struct fuse_fsync_in *request = call->body;
    Handle *handle = call->header->opcode == FUSE_FSYNC ? handle_of(request->fh) : NULL;
    int error = handle ? handles_ensure_open(call->mount, call->node, handle) : 0;
    if (error || call->node->local_fd >= 0 || (!handle && call->node->is_removed))
        return error;
    uplink_begin(call->mount, SHARE_SYNC, call->node, NULL);
    error = uplink_flush(call->mount).error;
    return handle && handle->error ? take_error(handle) : error;
}

int handle_statfs(const Call *call)
{
    uplink_begin(call->mount, SHARE_SPACE, call->node, NULL);
    Reply reply = uplink_flush(call->mount);
    struct fuse_statfs_out space = {
        {.bsize = STATFS_BLOCK_SIZE, .frsize = STATFS_BLOCK_SIZE, .namelen = NAME_MAX}};
    space.st.files = space.st.blocks = frame_get_u64(&reply.fields) / STATFS_BLOCK_SIZE;
    space.st.ffree = space.st.bavail = space.st.bfree =
        frame_get_u64(&reply.fields) / STATFS_BLOCK_SIZE;
    int error = reply_outcome(&reply);
    return error ? error : kernel_reply(call, &space, sizeof space);
}
