/* Replies to the kernel. Those that take a Call return REPLIED. */
#pragma once

#include "agent/mount/mount.h"

/* The kernel may have given the request up, so nothing is to be done if this fails. */
void kernel_send(int device, uint64_t unique, int error, const void *data, size_t size);
int kernel_reply(const Call *call, const void *data, size_t size);
int kernel_reply_attributes(const Call *call, bool is_predicted);
/* Describes the name for the kernel, which then holds one more reference to its node. */
struct fuse_entry_out kernel_entry(const Mount *mount, const Name *name);

/* A uid or gid of the guest's as the server keeps it. `own` is the default user's. */
static inline uint32_t owner_to_server(uint32_t id, uint32_t own)
{
    return id == own ? SHARE_DEFAULT_OWNER : id;
}
