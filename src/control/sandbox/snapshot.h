/* Checkpoints. One belongs to its organization, and stays until it is deleted, even if its sandbox
 * does not. A snapshot is a row of {id, sandbox_id, state, label, has_memory, size_bytes, template,
 * template_digest, shape_json, created_at}. */
#pragma once

#include "base/config.h"
#include "control/operation/job.h"
#include "control/template/template.h"

/* On the bus, with an empty key: a snapshot may have become garbage. */
#define TOPIC_SNAPSHOTS "snapshots"

extern const Setting snapshot_settings[];

/* A malformed id is ERROR_INVALID; a foreign one, ERROR_NOT_FOUND. */
json_t *snapshot_get(const Caller *caller, const char *id, GError **error);
/* Newest first. `sandbox_id` is NULL for all, and `before_id` for the start. */
json_t *snapshot_list(const Caller *caller, const char *sandbox_id, const char *before_id,
                      int64_t limit, GError **error);
/* Operations that have been accepted can still use it. */
bool snapshot_delete(const Caller *caller, const char *id, GError **error);
/* As template_resolve. */
Release *snapshot_resolve(const char *organization_id, const char *id, GError **error);

/* Inserts the row of a snapshot that nobody will see, and that goes once no operation needs it.
 * Returns its id. Inside a transaction. */
char *snapshot_insert_passing(const Sandbox *sandbox, GError **error);
/* Has the worker take the operation's snapshot, and leaves its Snapshot in the notes. */
bool snapshot_take(Job *job, GError **error);
/* Has the workers remove those that are deleted and no longer needed. */
bool snapshot_collect(GError **error);
