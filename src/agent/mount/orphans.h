/* Files that are open and have no name. Only the server's descriptor keeps one, and a snapshot
 * outlives that server. So before a snapshot each is copied to the sandbox's own disk, and served
 * from there. Each child of a fork then has its own. */
#pragma once

#include "agent/mount/mount.h"

void orphans_copy_all(Mount *mount);

/* For a node that has a `local_fd`. */
int orphan_reply_attributes(const Call *call);
/* `flags` and `wanted` are those of SHARE_SET. */
int orphan_set(const Call *call, uint32_t flags, const ShareStat *wanted);
int orphan_read(const Call *call);
int orphan_write(const Call *call);
int orphan_allocate(const Call *call);
