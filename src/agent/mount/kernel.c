#include "agent/mount/kernel.h"

#include "agent/mount/nodes.h"

#include <sys/uio.h>

#define TRUSTED_SECONDS 86400
#define UNTRUSTED_NANOSECONDS 500000000
/* Programs size their buffers by this, and each write costs a switch to the agent and back. */
#define PREFERRED_BLOCK_SIZE 65536

void kernel_send(int device, uint64_t unique, int error, const void *data, size_t size)
{
    struct fuse_out_header header = {(uint32_t)(sizeof header + size), -error, unique};
    struct iovec parts[] = {{&header, sizeof header}, {(void *)data, size}};
    (void)!writev(device, parts, size > 0 ? 2 : 1);
}

int kernel_reply(const Call *call, const void *data, size_t size)
{
    kernel_send(call->mount->device, call->header->unique, 0, data, size);
    return REPLIED;
}

static struct fuse_attr attributes_of(const Mount *mount, const ShareStat *status)
{
    return (struct fuse_attr){
        .ino = status->identity.inode,
        .size = status->size,
        .blocks = status->blocks,
        .atime = (uint64_t)status->accessed.seconds,
        .mtime = (uint64_t)status->modified.seconds,
        .ctime = (uint64_t)status->changed.seconds,
        .atimensec = (uint32_t)status->accessed.nanoseconds,
        .mtimensec = (uint32_t)status->modified.nanoseconds,
        .ctimensec = (uint32_t)status->changed.nanoseconds,
        .mode = status->mode,
        .nlink = status->links,
        .uid = status->uid == SHARE_DEFAULT_OWNER ? mount->uid : status->uid,
        .gid = status->gid == SHARE_DEFAULT_OWNER ? mount->gid : status->gid,
        .blksize = PREFERRED_BLOCK_SIZE,
    };
}

int kernel_reply_attributes(const Call *call, bool is_predicted)
{
    struct fuse_attr_out reply = {.attr = attributes_of(call->mount, &call->node->status)};
    if (!is_predicted && node_is_trusted(call->node))
        reply.attr_valid = TRUSTED_SECONDS;
    else if (!is_predicted)
        reply.attr_valid_nsec = UNTRUSTED_NANOSECONDS;
    return kernel_reply(call, &reply, sizeof reply);
}

struct fuse_entry_out kernel_entry(const Mount *mount, const Name *name)
{
    struct fuse_entry_out entry = {.entry_valid = name->is_trusted ? TRUSTED_SECONDS : 0};
    Node *node = name->node;
    if (!node)
        return entry;
    node->lookups++;
    entry.nodeid = node->id;
    entry.entry_valid_nsec = entry.attr_valid_nsec = UNTRUSTED_NANOSECONDS;
    entry.attr_valid = node_is_trusted(node) ? TRUSTED_SECONDS : 0;
    entry.attr = attributes_of(mount, &node->status);
    return entry;
}
