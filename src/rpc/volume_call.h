/* What the api may ask of a worker about volumes, under the rules of worker_methods.h.
 *
 * A worker keeps them in one *storage*, a directory that it may share with other workers. node.info
 * gives that storage's id as `volume_storage`. Any worker with it can answer for any of its
 * volumes.
 */
#pragma once

#include "base/codec.h"

typedef struct {
    const char *volume_id;
    int64_t size_mib;
    const char *source_id;
    bool is_read_only;
} VolumeCall;

/* {volume_id, size_mib, [source_id]} -> {}. With a source it is a copy of that volume at one
 * moment.
 */
#define WORKER_VOLUME_CREATE "volume.create"
/* {volume_id} -> {}, also if there is none. */
#define WORKER_VOLUME_DELETE "volume.delete"
/* {volume_id} -> {used_bytes}. */
#define WORKER_VOLUME_USAGE "volume.usage"
/* {volume_id, [read_only]} -> {}, and a connection to a file server of it; see wire/share.h. */
#define WORKER_VOLUME_OPEN "volume.open"

json_t *volume_call_encode(const VolumeCall *call);
/* Refuses an id or a size that is malformed. */
bool volume_call_decode(const json_t *params, VolumeCall *ret, GError **error);
