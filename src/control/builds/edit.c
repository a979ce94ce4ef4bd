#include "control/builds/edit.h"

#include "control/node/node.h"
#include "rpc/image_methods.h"

#define SIZE_ESTIMATE_MIN (INT64_C(1) << 20)
#define USED_BYTES_MAX (INT64_C(1) << 40)

typedef struct {
    Builder *builder;
    const Edit *edit;
    GError *interruption;
} EditCall;

static bool keep_going(G_GNUC_UNUSED json_t *event, void *data)
{
    EditCall *call = data;
    return builder_check(call->builder, &call->interruption);
}

static json_t *read_reply(const json_t *result, GError **error)
{
    size_t size = 0;
    g_autofree guchar *text = g_base64_decode(json_get_string(result, "reply_base64"), &size);
    auto_json json_t *reply = json_parse_untrusted(text, size, NULL);
    const char *cause = reply ? json_get_string(reply, "error") : "the disk editor made no sense";
    if (cause)
        error_set(error, ERROR_INVALID, "%s", cause);
    return cause ? NULL : g_steal_pointer(&reply);
}

json_t *edit_run(Builder *builder, const Edit *edit, const char *image, GError **error)
{
    g_autofree char *text = json_format(edit->request);
    auto_json json_t *params =
        codec_encode(&image_call_codec,
                     &(ImageCall){image, .request = text, .source = edit->source,
                                  .base = json_get_string(edit->base, "id"), .blank = edit->blank});
    EditCall call = {builder};
    RpcRequest request = {WORKER_IMAGE_EDIT, params, builder->deadline, keep_going, &call};
    auto_json json_t *result = node_request(builder->cache.node_id, &request, error);
    if (call.interruption) {
        g_clear_error(error);
        g_propagate_error(error, call.interruption);
    }
    return result ? read_reply(result, error) : NULL;
}

json_t *edit_facts(const json_t *reply, const json_t *base)
{
    int64_t used = CLAMP(json_get_int(reply, "used_bytes"), 0, USED_BYTES_MAX);
    int64_t before = base ? json_get_int(json_object_get(base, "facts_json"), "used_bytes") : used;
    return json_pack("{s:I, s:I}", "used_bytes", (json_int_t)used, "size_bytes",
                     (json_int_t)MAX(used - before, SIZE_ESTIMATE_MIN));
}

static json_t *make(const char *id, void *data, GError **error)
{
    const EditCall *call = data;
    auto_json json_t *reply = edit_run(call->builder, call->edit, id, error);
    return reply ? edit_facts(reply, call->edit->baseline ?: call->edit->base) : NULL;
}

json_t *edit_into_cache(Builder *builder, const char *key, const Edit *edit, GError **error)
{
    return cache_make(&builder->cache, key, make, &(EditCall){builder, edit}, error);
}

static json_t *edit_cached(Builder *builder, const Edit *edit, GError **error)
{
    json_t *blank = edit->base ? NULL : codec_encode(&blank_disk_codec, &edit->blank);
    g_autofree char *key = cache_key(json_pack("[O, s?, s?, o?]", edit->request, edit->source,
                                               json_get_string(edit->base, "id"), blank));
    auto_json json_t *found = cache_find(&builder->cache, key, error);
    if (!found || json_object_size(found) > 0)
        return g_steal_pointer(&found);
    return edit_into_cache(builder, key, edit, error);
}

bool edit_disk(Builder *builder, json_t **disk, json_t *request, const char *source, GError **error)
{
    auto_json json_t *base = *disk;
    *disk = edit_cached(builder, &(Edit){request, source, base}, error);
    json_decref(request);
    return *disk != NULL;
}

json_t *edit_blank_disk(Builder *builder, int64_t size_mib, GError **error)
{
    auto_json json_t *request = json_pack("{s:s, s:s}", "action", "folder", "path", "/");
    return edit_cached(builder, &(Edit){request, .blank = {size_mib}}, error);
}
