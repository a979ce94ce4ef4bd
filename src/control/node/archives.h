/* What the bucket holds, and getting things to the worker that needs them. An archive is a row of
 * {id, name, description_json, ...}; names are as in rpc/cluster_methods.h. */
#pragma once

#include "base/json.h"

/* The name of the snapshot, or else of the image ("sha256:..."). NULL if both are. */
char *archives_name(const char *snapshot_id, const char *image);

/* Has the node put `name` in the bucket, with all that it needs, and returns the archive's id. Only
 * a sandbox is stored again. What was taken of a sandbox builds on its earlier archives. */
char *archives_store(const char *node_id, const char *name, const char *sandbox_id, GError **error);
/* The newest archive with that name or id; an empty object if there is none. It is not collected
 * for a while. */
json_t *archives_find(const char *name_or_id, GError **error);
/* The kind of host that it needs, or NULL. */
const char *archives_machine(const json_t *archive);

/* The image that it began with, which a node that has it need not fetch again; or NULL. */
char *archives_image(const json_t *archive);
/* Gets the kernel and the VMM that the archive needs to the node. */
bool archives_fetch_needs(const char *node_id, const json_t *archive, GError **error);
/* The result of WORKER_ARCHIVE_DESCRIBE. */
json_t *archives_describe(const char *node_id, const char *name, GError **error);
/* Records that the node has the image or snapshot, and has just used it. */
bool archives_note_copy(const char *node_id, const char *name, GError **error);
/* Sees to it that the node has the image or snapshot, storing it first if need be. */
bool archives_deliver(const char *node_id, const char *name, GError **error);
/* Removes that copy, unless it has been used since `horizon` or an operation there needs it. */
bool archives_evict(const char *node_id, const char *name, int64_t horizon, GError **error);

/* From now on removes the archives that nothing needs, and the workers' copies of what has been
 * deleted. After bucket_configure. */
bool archives_start_collecting(GError **error);
