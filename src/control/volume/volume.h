/* An organization's volumes.
 *
 *   creating -> ready -> deleting -> gone
 *
 * The row is made before the files and removed after them, so a crash leaves at most a volume that
 * is listed as creating or deleting, and that a delete finishes. Only a ready one can be used. */
#pragma once

#include "base/config.h"
#include "control/tenancy/auth.h"
#include "model/sandbox_spec.h"
#include "rpc/volume_call.h"

extern const Setting volume_settings[];

typedef struct {
    json_t *row; /* owns what the members point to */
    const char *id, *name, *state, *storage_id;
    int64_t size_mib, created_at;
    json_t *metadata;
} Volume;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Volume, codec_free)

/* `source` and `metadata` may be NULL. A size of 0 means that of the source, or else the default.
 */
Volume *volume_create(const Caller *caller, const char *name, int64_t size_mib,
                      const Volume *source, json_t *metadata, GError **error);
Volume *volume_get(const Caller *caller, const char *id_or_name, GError **error);
/* Of Volume, newest first. `before_id` is NULL for the start. */
GPtrArray *volume_list(const Caller *caller, const char *before_id, int64_t limit, GError **error);
/* ERROR_CONFLICT while a sandbox, in any state, mounts it. */
bool volume_delete(const Volume *volume, GError **error);

/* An array of the ids of those sandboxes. */
json_t *volume_sandbox_ids(const Volume *volume, GError **error);
/* -1 if no worker can tell now. */
int64_t volume_used_bytes(const Volume *volume);
/* A connection to a new file server of it, or -1. */
int volume_connect(const Volume *volume, bool is_read_only, GError **error);

/* These two run inside a create's transaction. */

/* Points the spec at its checked mounts' volumes and storage. Returns what owns those from then on.
 */
json_t *volume_admit_mounts(const Caller *caller, SandboxSpec *spec, GError **error);
/* From now on the sandbox keeps its volumes from being deleted. */
bool volume_note_mounts(const char *sandbox_id, const SandboxSpec *spec, GError **error);
