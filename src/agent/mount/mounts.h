/* The guest's volumes and mounted folders. mount.h says how one works. */
#pragma once

#include "agent/connection.h"

/* Loads FUSE at boot, so that no sandbox waits for it. */
void mounts_init(void);

/* Mounts and unmounts, leaving no trace, so that a pooled guest has that code ready. */
void mounts_warm_up(void);

/* REQUEST_MOUNT. The thread of a mount's first connection becomes its own. */
void serve_mount(Connection *connection, Frame *fields);

/* Waits, briefly at most, until each mount shows all that others changed before this call. */
void mounts_catch_up(void);
/* Before a snapshot: waits, briefly at most, until no request to a server is under way, and keeps
 * it so until the release. */
void mounts_hold(void);
void mounts_release(void);
/* The guest has become another sandbox. The locks that it had are not that one's, and neither are
 * its volumes unless it `keeps_volumes`. */
void mounts_note_clone(bool keeps_volumes);
