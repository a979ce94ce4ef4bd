/* An image's base snapshots, which sandboxes are restored from. One for each size of hardware is
 * the guest as it is after a cold boot, with that hardware's floor and the image's own disk; see
 * runtime/hardware.h. One for a shape is that guest once it has grown, which spares its clones the
 * time and the memory of growing. Bases are a cache; the least recently used are collected. */
#pragma once

#include "worker/snapshot/snapshot.h"

#define BOOT_TIMEOUT MINUTES(5)

/* Names the agent and boot modules that new bases get. */
void bases_init(const char *initramfs_digest);
/* Boots the image first if need be. Callers that want the same one wait for that one boot. */
Snapshot *base_open(const char *image, const Machine *machine, const Shape *shape, GError **error);
/* The next three take the image, the machine and the shape from `wanted`. */
/* The base that has least to grow, of those that exist; or NULL. */
Snapshot *base_find_nearest(const Manifest *wanted);
/* As base_open, but of the floor. */
Snapshot *base_open_floor(const Manifest *wanted, GError **error);
/* Runs base_open on a thread, at once or else after a lull. False if it does not: a base of that
 * hardware is being made already, or too many others are. */
bool base_start_making(const Manifest *wanted, bool is_urgent);
/* Releases those that are outdated or surplus. */
void bases_collect(void);
