/* A mount's life: its making, and its thread. */
#pragma once

#include "agent/mount/mount.h"

/* Mounts it at the mailbox's path. Calls wait until mount_run. NULL with errno on failure. */
Mount *mount_new(Mailbox *mailbox, uid_t uid, gid_t gid);
/* Serves until the mailbox says to end, or the kernel ends it. */
void mount_run(Mount *mount);
/* Unmounts it. What still uses it gets errors. */
void mount_free(Mount *mount);
