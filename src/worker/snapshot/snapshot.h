/* A saved guest: the folder pool/snapshots/<id>, with manifest.json, a disk and, unless it is
 * disk-only, memory and device state. Each file is flat and never changes; reflinks make it cheap.
 *
 *   draft --> published --> in the trash
 *
 * - A draft is synced and then renamed, so a published snapshot is whole. A crash leaves at most a
 *   draft, which the next start removes.
 * - No snapshot needs another. A parent only spares disk and checksum work, so any can go.
 * - A snapshot stays while a reference in this process holds its id, or its folder has the mark
 *   `retained`. Collection looks at both and renames it under one lock.
 * - The disk of one that only a running sandbox still uses may lose blocks; see sandbox/trim.h.
 * - A file is used only after snapshot_verify: it is untouched since it was last found whole, or
 *   it matches its checksums.
 * - One whose manifest cannot be read is kept all the same, and fails where it is used. */
#pragma once

#include "wire/link.h"
#include "worker/runtime/machine.h"
#include "worker/snapshot/storage.h"

#define BASE_PREFIX "base_"

typedef struct {
    Machine machine;
    Shape shape;
    char image[72];
    char owner[64]; /* the sandbox whose identity the guest has */
    uint8_t token[LINK_TOKEN_SIZE];
    bool has_memory;
    int64_t size; /* the bytes that it does not share with its parent */
    /* Of the VM, if it has memory. */
    Shape ceiling;
    bool is_resizable;
} Manifest;

/* The names of its files, NULL-terminated. */
const char *const *manifest_files(const Manifest *manifest);

typedef struct {
    char *id;
    char *folder;
    bool is_base; /* an image that has just booted: no workload has run in it */
    Manifest manifest;
    GError *fault; /* why it has no manifest */
} Snapshot;

/* ERROR_NOT_FOUND if there is none. */
Snapshot *snapshot_open(const char *id, GError **error);
/* Never fails: one that cannot be read is kept all the same, and says why when it is used. */
Snapshot *snapshot_reserve(const char *id);
Snapshot *snapshot_ref(Snapshot *snapshot);
void snapshot_unref(Snapshot *snapshot);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Snapshot, snapshot_unref)

/* Adds checksums and the manifest to the files in `draft`, and durably makes them snapshot `id`.
 * `parent`, which may be NULL, spares reading what the two share. */
Snapshot *snapshot_publish(const Draft *draft, const char *id, const Manifest *manifest,
                           const Snapshot *parent, bool retains, GError **error);
/* Checks `file` ("disk", "memory" or "state") against its checksums, unless it is untouched since
 * it was last found whole. Damage is ERROR_PRECONDITION. */
bool snapshot_verify(const Snapshot *snapshot, const char *file, GError **error);
/* Makes `path` a writable copy of the verified disk, in place of any file there. */
bool snapshot_clone_disk(const Snapshot *snapshot, const char *path, GError **error);
/* Fails with reason=snapshot_unusable unless its memory is whole and can run on this host. */
bool snapshot_check_restorable(const Snapshot *snapshot, GError **error);
/* Starts reading the memory that its guest had used into the page cache, up to a limit. */
void snapshot_prefetch(const Snapshot *snapshot);

bool snapshot_is_retained(const Snapshot *snapshot);
/* True if it is not retained, and was opened only once. */
bool snapshot_has_one_user(const Snapshot *snapshot);
/* The ids of those that are retained. */
char **snapshots_retained(void);
bool snapshot_release(const char *id, GError **error);
/* Discards those that are neither referenced nor retained. */
void snapshots_collect(void);
