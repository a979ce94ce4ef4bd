/* The pool: a filesystem with reflinks. It is the state directory's own if that is btrfs or XFS,
 * else a btrfs image there. The image is preallocated, and grows and shrinks in steps, since btrfs
 * fails as a whole if the filesystem under a sparse one fills. */
#pragma once

#include "base/error.h"

#include <stdint.h>

/* Makes and mounts what is missing. */
bool storage_open(GError **error);
bool storage_unmount(GError **error);

typedef struct {
    int64_t total, free; /* bytes, counting what the image can still grow by */
} StorageSpace;
StorageSpace storage_space(void);
/* Grows the image, as far as the host allows, until `size` bytes and a margin are free. */
void storage_make_room(int64_t size);
/* Starts a thread that does so ahead of what guests write, and gives back what stays free. */
bool storage_start_growing(GError **error);

/* Of any folder. */
bool storage_has_reflinks(const char *folder);
/* Makes `to`, which must not exist, a reflink of `from`. */
bool storage_clone(const char *from, const char *to, mode_t mode, GError **error);

/* A new folder for work in progress. What is left in it goes at the next start. */
typedef char Draft;
Draft *draft_new(GError **error);
void draft_free(Draft *draft);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Draft, draft_free)
/* Syncs every file in the draft, and moves it to `path` for good. */
bool draft_publish(const Draft *draft, const char *path, GError **error);

/* Durably moves a tree out of the way; storage_empty_trash does the slow part. */
bool storage_discard(const char *path, GError **error);
/* The same, but durable only once the trash is synced or emptied. */
bool storage_discard_lazily(const char *path, GError **error);
bool storage_sync_trash(GError **error);
void storage_empty_trash(void);

/* SHA-256, as lower-case hex. */
char *digest_bytes(const void *data, size_t size);
char *digest_file(const char *path, GError **error);
/* True for 64 lower-case hex digits. */
bool digest_is_valid(const char *text);
