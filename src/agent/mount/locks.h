/* fcntl and flock locks. The server decides, so they hold between sandboxes. They end with its
 * connection, and are remembered here to be taken again on the next.
 *
 * A lock is *lost* if it cannot be taken again, if the file changed while it was away, or if this
 * guest is a copy of the one that took it. Its holder cannot be told, so reads and writes through
 * the descriptions that were open fail from then on, rather than damage the file. */
#pragma once

#include "agent/mount/mount.h"

/* How often those who wait ask again. No notice tells of a lock that another sandbox gives up. */
#define LOCK_RETRY_MS 40

int handle_getlk(const Call *call);
/* FUSE_SETLK and FUSE_SETLKW. */
int handle_setlk(const Call *call);
int handle_interrupt(const Call *call);

/* A process has closed a descriptor of the file. */
void locks_drop_owner(Mount *mount, Node *node, uint64_t owner);
/* The last descriptor of this description has been closed. */
void locks_drop_handle(Mount *mount, Node *node, const Handle *handle);
void locks_retry_waiters(Mount *mount);
/* On a new connection, after the files have been opened. */
void locks_reclaim(Mount *mount, bool is_clone);
