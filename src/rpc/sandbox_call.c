#include "rpc/sandbox_call.h"

#include "base/id.h"
#include "model/mount.h"

const Codec source_codec = CODEC(
    Source, FIELD(Source, snapshot_id), FIELD_AS(Source, is_pooled, "pooled"), FIELD(Source, image),
    FIELD_NESTED(Source, shape, "shape", &shape_codec), FIELD_AS(Source, is_cold, "cold"));

const Codec policy_revision_codec =
    CODEC(PolicyRevision, FIELD(PolicyRevision, policy), FIELD(PolicyRevision, revision));

static const Codec call_codec =
    CODEC(SandboxCall, FIELD(SandboxCall, sandbox_id),
          FIELD_NESTED(SandboxCall, source, NULL, &source_codec),
          FIELD_NESTED(SandboxCall, spec, NULL, &sandbox_spec_codec),
          FIELD_NESTED(SandboxCall, network, "network", &policy_revision_codec),
          FIELD_AS(SandboxCall, trust.key, "trust_key"),
          FIELD_AS(SandboxCall, trust.request, "trust_request"), FIELD(SandboxCall, default_user),
          FIELD(SandboxCall, provenance), FIELD_AS(SandboxCall, is_disk_only, "disk_only"),
          FIELD(SandboxCall, vcpu), FIELD_OF(SandboxCall, pool_size, "size", &field_required_int),
          FIELD_OF(SandboxCall, generation, "generation", &field_required_int),
          FIELD(SandboxCall, archive_id));

const Codec sandbox_status_codec =
    CODEC(SandboxStatus, FIELD(SandboxStatus, sandbox_id),
          FIELD_OF(SandboxStatus, state, "state", &field_state), FIELD(SandboxStatus, reason),
          FIELD(SandboxStatus, epoch), FIELD_NESTED(SandboxStatus, shape, "shape", &shape_codec),
          FIELD(SandboxStatus, image), FIELD(SandboxStatus, runtime),
          FIELD(SandboxStatus, accelerator), FIELD(SandboxStatus, network_revision),
          FIELD(SandboxStatus, trusting_epoch), FIELD(SandboxStatus, excess_memory_mib),
          FIELD(SandboxStatus, phases), FIELD(SandboxStatus, provenance));

const Codec snapshot_status_codec = CODEC(
    SnapshotStatus, FIELD(SnapshotStatus, snapshot_id), FIELD(SnapshotStatus, sandbox_id),
    FIELD(SnapshotStatus, has_memory), FIELD(SnapshotStatus, size_bytes),
    FIELD_NESTED(SnapshotStatus, shape, "shape", &shape_codec), FIELD(SnapshotStatus, provenance));

json_t *sandbox_call_encode(const SandboxCall *call)
{
    return codec_encode(&call_codec, call);
}

static bool check_id(const char *name, const char *id, const char *prefix, GError **error)
{
    return !id || id_is_valid(id, prefix) || fail(error, ERROR_INVALID, "`%s` is malformed", name);
}

bool sandbox_call_decode(const json_t *params, SandboxCall *ret, GError **error)
{
    *ret = (SandboxCall){0};
    codec_decode(&call_codec, params, ret);
    return check_id("sandbox_id", ret->sandbox_id, SANDBOX_PREFIX, error) &&
           check_id("snapshot_id", ret->source.snapshot_id, SNAPSHOT_PREFIX, error) &&
           check_id("archive_id", ret->archive_id, "arc_", error) &&
           volume_mounts_check(ret->spec.volume_mounts, error) &&
           fields_check_shape(ret->source.shape, error) &&
           fields_check_shape((Shape){.vcpu = ret->vcpu}, error) &&
           ((ret->generation >= 0 && ret->generation <= INT32_MAX) ||
            fail(error, ERROR_INVALID, "`generation` is out of range"));
}
