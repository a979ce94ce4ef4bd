/* The root filesystem's size, and the space that it has freed. */
#pragma once

#include "wire/link.h"

/* Without these, a kernel thread would go on to write zeros all over the inode tables, and to read
 * every bitmap into each clone's private memory. */
#define DISK_MOUNT_OPTIONS "noinit_itable,no_prefetch_block_bitmaps"

/* Call it once `device` is mounted as the root. Takes the descriptor. */
void disk_init(int device);
/* Waits until the device has `size` bytes, and grows the filesystem over all of it. */
bool disk_grow(uint64_t size);
/* Serves LINK_KIND_TRIM. False if it has sent nothing. */
bool disk_trim(int connection);
/* Returns once no trim has the filesystem frozen, so that it is not saved that way. */
void disk_await_trim(void);
