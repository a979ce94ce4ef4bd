/* An image's base snapshot: the guest as it is after one cold boot, for one machine and shape.
 * Sandboxes are restored from it. Bases are a cache; the least recently used are collected. */
#pragma once

#include "worker/snapshot/snapshot.h"

#define BOOT_TIMEOUT MINUTES(5)

/* Names the agent and boot modules that new bases get. */
void bases_init(const char *initramfs_digest);
/* Boots the image first if need be. Callers that want the same one wait for that one boot. */
Snapshot *base_open(const char *image, const Machine *machine, const Shape *shape, GError **error);
/* Releases those that are outdated or surplus. */
void bases_collect(void);
