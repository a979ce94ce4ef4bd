/* The kernel's requests about names. */
#pragma once

#include "agent/mount/mount.h"

int handle_lookup(const Call *call);
int handle_forget(const Call *call);
int handle_batch_forget(const Call *call);
int handle_readdirplus(const Call *call);
int handle_readlink(const Call *call);
int handle_create(const Call *call);
int handle_mknod(const Call *call);
int handle_mkdir(const Call *call);
int handle_symlink(const Call *call);
int handle_link(const Call *call);
/* FUSE_UNLINK and FUSE_RMDIR. */
int handle_remove(const Call *call);
/* FUSE_RENAME and FUSE_RENAME2. */
int handle_rename(const Call *call);
