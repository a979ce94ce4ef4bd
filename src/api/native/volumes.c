/* Volumes. files/volume.c has their files. */
#include "api/page.h"
#include "control/volume/volume.h"

static json_t *volume_to_json(const Volume *volume, GError **error)
{
    json_t *sandbox_ids = volume_sandbox_ids(volume, error);
    int64_t used = sandbox_ids ? volume_used_bytes(volume) : -1;
    return json_pack("{s:s, s:s, s:s, s:I, s:o, s:o, s:o, s:O}", "id", volume->id, "name",
                     volume->name, "state", volume->state, "size_mib", (json_int_t)volume->size_mib,
                     "used_bytes", used < 0 ? json_null() : json_integer(used), "sandbox_ids",
                     sandbox_ids, "created_at", api_time(volume->created_at), "metadata",
                     volume->metadata);
}

static bool create_volume(ApiCall *call, GError **error)
{
    const char *name = NULL;
    const char *source_name = NULL;
    int64_t size_mib = 0;
    json_t *metadata = NULL;
    if (!json_read_string(call->body, "name", JSON_REQUIRED, &name, error) ||
        !json_read_string(call->body, "source", JSON_OPTIONAL, &source_name, error) ||
        !json_read_object(call->body, "metadata", JSON_OPTIONAL, &metadata, error) ||
        !json_read_int(call->body, "size_mib", JSON_OPTIONAL, 1, INT32_MAX, &size_mib, error))
        return false;
    g_autoptr(Volume) source = source_name ? volume_get(&call->caller, source_name, error) : NULL;
    g_autoptr(Volume) volume = source || !source_name ? volume_create(&call->caller, name, size_mib,
                                                                      source, metadata, error)
                                                      : NULL;
    return volume && api_respond(call, 201, volume_to_json(volume, error));
}

static bool list_volumes(ApiCall *call, GError **error)
{
    g_auto(Page) page = {0};
    g_autoptr(GPtrArray) volumes =
        page_read(call, "volumes", &page, error)
            ? volume_list(&call->caller, page.position, page.limit + 1, error)
            : NULL;
    auto_json json_t *items = json_array();
    for (guint i = 0; volumes && i < volumes->len; i++)
        if (json_array_append_new(items, volume_to_json(volumes->pdata[i], error)) < 0)
            return false;
    return volumes && page_respond(call, &page, g_steal_pointer(&items), "id");
}

static bool get_volume(ApiCall *call, GError **error)
{
    g_autoptr(Volume) volume = volume_get(&call->caller, api_parameter(call, "volume"), error);
    return volume && api_respond(call, 200, volume_to_json(volume, error));
}

static bool delete_volume(ApiCall *call, GError **error)
{
    g_autoptr(Volume) volume = volume_get(&call->caller, api_parameter(call, "volume"), error);
    return volume && volume_delete(volume, error) && api_respond_empty(call, 204);
}

const Route volume_routes[] = {
    {"POST", "/v1/volumes", create_volume, ROLE_MEMBER, ROUTE_JSON},
    {"GET", "/v1/volumes", list_volumes, ROLE_VIEWER},
    {"GET", "/v1/volumes/{volume}", get_volume, ROLE_VIEWER},
    {"DELETE", "/v1/volumes/{volume}", delete_volume, ROLE_MEMBER},
    {0},
};
