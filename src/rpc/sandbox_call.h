/* The parameters and results of the worker's sandbox., snapshot. and pool. methods.
 * worker_methods.h says which members each one uses. */
#pragma once

#include "model/sandbox_spec.h"

#define SANDBOX_PREFIX "sbx_"
#define SNAPSHOT_PREFIX "snap_"

/* What a sandbox starts from: a snapshot, or else an image in a shape. */
typedef struct {
    const char *snapshot_id;
    bool is_pooled;    /* the snapshot may have a warm pool, as every image may */
    const char *image; /* "sha256:<hex>" */
    Shape shape;       /* a part that is 0 takes the worker's default */
    bool is_cold;      /* the image is booted, and no base snapshot is saved */
} Source;

/* All zeros: the sandbox reaches nothing. */
typedef struct {
    json_t *policy;   /* from network_policy_to_json */
    int64_t revision; /* rises with each change to one sandbox's policy */
} PolicyRevision;

/* Says that the guest will need the gateway's root, so that a pool can install it ahead. */
typedef struct {
    const char *key;     /* NULL if it will not; changes when the request does */
    const char *request; /* the agent's, in Base64; NULL once the worker has been sent it */
} TrustOffer;

typedef struct {
    const char *sandbox_id;
    Source source; /* its snapshot_id also names the snapshot to take, roll back to or delete */
    SandboxSpec spec;
    PolicyRevision network;
    const char *default_user; /* the template's, who owns the files of volumes */
    json_t *provenance;       /* the api's; the worker keeps it, and hands it back unread */
    bool is_disk_only;
    int64_t vcpu;
    int64_t pool_size;
    int64_t generation;
    const char *archive_id;
    TrustOffer trust;
} SandboxCall;

json_t *sandbox_call_encode(const SandboxCall *call);
/* Refuses an id, a shape or a number that is malformed. */
bool sandbox_call_decode(const json_t *params, SandboxCall *ret, GError **error);

typedef struct {
    json_t *message; /* owns the rest, if it came from codec_new */
    const char *sandbox_id;
    SandboxState state; /* running, paused, suspended or stopped; in an event, deleted too */
    /* Why it came to rest unasked: vmm_exited (the guest halted or crashed, or its VMM died),
     * worker_restarted (the VMM was gone when the worker came back, as after a power cut) or
     * disk_pressure (it took the disk that is kept in reserve). */
    const char *reason;
    int64_t epoch; /* rises with each new VMM; connections to the guest do not outlive theirs */
    Shape shape;
    const char *image;                 /* the root filesystem that it began with */
    const char *runtime, *accelerator; /* firecracker or qemu; kvm or tcg */
    int64_t network_revision;
    int64_t trusting_epoch;    /* in which a pool installed the gateway's root, or 0 */
    int64_t excess_memory_mib; /* what its saved memory holds beyond its shape */
    json_t *phases;            /* {name: microseconds} */
    json_t *provenance;        /* only from sandbox.status */
} SandboxStatus;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(SandboxStatus, codec_free)

typedef struct {
    json_t *message; /* owns the rest, if it came from codec_new */
    const char *snapshot_id;
    const char *sandbox_id; /* whose identity its guest has */
    bool has_memory;
    int64_t size_bytes;
    Shape shape;
    json_t *provenance; /* only from snapshot.status */
} SnapshotStatus;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(SnapshotStatus, codec_free)

extern const Codec source_codec, policy_revision_codec, sandbox_status_codec, snapshot_status_codec;
