#include "rpc/volume_call.h"

#include "base/id.h"
#include "model/mount.h"

static const Codec codec =
    CODEC(VolumeCall, FIELD(VolumeCall, volume_id), FIELD(VolumeCall, size_mib),
          FIELD(VolumeCall, source_id), FIELD_AS(VolumeCall, is_read_only, "read_only"));

json_t *volume_call_encode(const VolumeCall *call)
{
    return codec_encode(&codec, call);
}

bool volume_call_decode(const json_t *params, VolumeCall *ret, GError **error)
{
    *ret = (VolumeCall){0};
    codec_decode(&codec, params, ret);
    return (id_is_valid(ret->volume_id, VOLUME_PREFIX) &&
            (!ret->source_id || id_is_valid(ret->source_id, VOLUME_PREFIX)) && ret->size_mib >= 0 &&
            ret->size_mib <= INT32_MAX) ||
           fail(error, ERROR_INVALID, "a volume's id or size is malformed");
}
