/* Checkpoints. One belongs to its organization, and stays until it is deleted, even if its sandbox
 * does not. A snapshot is a row of {id, sandbox_id, state, label, has_memory, size_bytes, template,
 * template_digest, shape_json, created_at}. */
#pragma once

#include "base/config.h"
#include "control/sandbox/sandbox.h"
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
Release *snapshot_resolve(const Caller *caller, const char *id, GError **error);

/* {id, shape_json, [services_sealed]} of the sandbox's or an ancestor's with this id; or else of
 * the newest with this label, from the nearest of them that has one. */
json_t *snapshot_find(const Sandbox *sandbox, const char *id_or_label, GError **error);

typedef struct {
    const char *id;
    const char *label; /* or NULL */
    bool is_disk_only;
    bool is_passing; /* nobody sees it, and it goes once no operation needs it */
} SnapshotSpec;

/* For its provenance. */
extern const Codec snapshot_spec_codec;

/* The steps of making one, each inside a transaction. The check is of the label and the quota. */
bool snapshot_check_new(const Sandbox *sandbox, const char *label, GError **error);
bool snapshot_insert(const Sandbox *sandbox, const SnapshotSpec *spec, GError **error);
bool snapshot_complete(const Sandbox *sandbox, const SnapshotStatus *status, GError **error);
bool snapshot_give_up(const char *id, GError **error);
bool snapshot_give_up_all(const char *sandbox_id, GError **error);
/* Has the workers remove those that are deleted and no longer needed. */
bool snapshot_collect(GError **error);
