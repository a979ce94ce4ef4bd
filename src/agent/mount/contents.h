/* The kernel's requests about one file.
 *
 * While the server has room, a write is answered before the server has it. Closing, syncing,
 * unlocking or looking at the file waits for it, and its error goes to the next write, sync or
 * close of each description that can write. */
#pragma once

#include "agent/mount/mount.h"

int handle_getattr(const Call *call);
int handle_setattr(const Call *call);
int handle_open(const Call *call);
int handle_read(const Call *call);
int handle_write(const Call *call);
int handle_fallocate(const Call *call);
int handle_flush(const Call *call);
int handle_release(const Call *call);
/* FUSE_FSYNC and FUSE_FSYNCDIR. */
int handle_fsync(const Call *call);
int handle_statfs(const Call *call);
