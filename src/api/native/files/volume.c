/* A volume's files, in the forms of a sandbox's. */
#include "api/native/files/volume.h"

#include "api/native/files/fields.h"
#include "api/native/files/streams.h"
#include "api/query.h"
#include "control/volume/files.h"

#include <errno.h>
#include <sys/stat.h>

typedef struct {
    char *path;
    VolumeConnection *volume;
} Access;

static void access_done(Access *access)
{
    g_free(access->path);
    g_clear_pointer(&access->volume, volume_connection_close);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Access, access_done)

/* The path is in the body, if the route has one, and else in the query. */
static bool begin(const ApiCall *call, bool writes, Access *ret, GError **error)
{
    g_autoptr(Volume) volume = volume_get(&call->caller, api_parameter(call, "volume"), error);
    if (!volume || !(call->body ? (ret->path = api_read_path(call->body, "path", error)) != NULL
                                : api_query_path(call, &ret->path, error)))
        return false;
    ret->volume = volume_connection_open(volume, !writes, error);
    return ret->volume != NULL;
}

static char *name_owner(uint32_t id)
{
    return id == SHARE_DEFAULT_OWNER ? g_strdup("default") : g_strdup_printf("%u", id);
}

static json_t *file_to_json(const VolumeFile *file)
{
    FileInfo info = volume_file_as_info(file);
    g_autofree char *owner = info.owner = name_owner(info.uid);
    g_autofree char *group = info.group = name_owner(info.gid);
    return api_file_to_json(&info);
}

/* Takes `file`. NULL returns false. */
static bool respond_entry(ApiCall *call, VolumeFile *file)
{
    g_autoptr(VolumeFile) owned = file;
    return owned && api_respond(call, 200, json_pack("{s:o}", "entry", file_to_json(owned)));
}

static bool stat_path(ApiCall *call, GError **error)
{
    g_auto(Access) access = {0};
    return begin(call, false, &access, error) &&
           respond_entry(call, volume_stat(access.volume, access.path, error));
}

static bool list_directory(ApiCall *call, GError **error)
{
    g_auto(Access) access = {0};
    int64_t depth = 1;
    if (!json_read_int(call->body, "depth", JSON_OPTIONAL, 1, UINT32_MAX, &depth, error) ||
        !begin(call, false, &access, error))
        return false;
    g_autoptr(GPtrArray) files =
        volume_list_files(access.volume, access.path, (uint32_t)depth, error);
    json_t *entries = files ? json_array() : NULL;
    for (guint i = 0; files && i < files->len; i++)
        json_array_append_new(entries, file_to_json(files->pdata[i]));
    return api_respond(call, 200, json_pack("{s:o}", "entries", entries));
}

static bool make_directory(ApiCall *call, GError **error)
{
    g_auto(Access) access = {0};
    bool parents = true;
    return json_read_bool(call->body, "parents", JSON_OPTIONAL, &parents, error) &&
           begin(call, true, &access, error) &&
           respond_entry(call,
                         volume_mkdir(access.volume, access.path, parents ? VOLUME_PARENTS : 0,
                                      (VolumeAttributes){0}, error));
}

static bool update_path(ApiCall *call, GError **error)
{
    g_auto(Access) access = {0};
    VolumeAttributes attributes;
    return api_read_volume_attributes(call->body, "mode", "owner_uid", "owner_gid", &attributes,
                                      error) &&
           begin(call, true, &access, error) &&
           respond_entry(call, volume_set(access.volume, access.path, attributes, error));
}

static bool remove_path(ApiCall *call, GError **error)
{
    g_auto(Access) access = {0};
    bool is_recursive = false;
    if (!json_read_bool(call->body, "recursive", JSON_OPTIONAL, &is_recursive, error) ||
        !begin(call, true, &access, error))
        return false;
    g_autoptr(GError) absence = NULL;
    g_autoptr(VolumeFile) file = volume_stat(access.volume, access.path, &absence);
    return (volume_error_is(absence, ENOENT) ||
            volume_remove(access.volume, access.path, is_recursive, error)) &&
           api_respond(call, 200, json_pack("{s:b}", "ok", true));
}

static bool get_content(ApiCall *call, GError **error)
{
    g_auto(Access) access = {0};
    return begin(call, false, &access, error) &&
           api_send_volume_file(call, access.volume, access.path, error);
}

static bool read_parents(const ApiCall *call, unsigned *ret_flags, GError **error)
{
    bool parents = false;
    bool is_good = api_query_bool(call, "parents", &parents, error);
    *ret_flags = parents ? VOLUME_PARENTS : 0;
    return is_good;
}

static bool put_content(ApiCall *call, GError **error)
{
    g_auto(Access) access = {0};
    unsigned flags = 0;
    FilePut put = {0};
    bool is_exclusive = false;
    if (!api_check_plain_put(call, &is_exclusive, error) || !read_parents(call, &flags, error) ||
        !api_query_mode(call, &put, error) || !begin(call, true, &access, error))
        return false;
    flags |= is_exclusive ? VOLUME_EXCLUSIVE : 0;
    VolumeAttributes attributes = {put.flags & PUT_MODE ? SHARE_SET_MODE : 0, {.mode = put.mode}};
    g_autoptr(VolumeFile) file = volume_write(access.volume, access.path, flags, attributes,
                                              api_receive_bytes, call->http, error);
    return file ? api_respond_written(call, file->path, (int64_t)file->status.size)
                : api_fail_put(is_exclusive, error);
}

static bool get_tar(ApiCall *call, GError **error)
{
    g_auto(Access) access = {0};
    return begin(call, false, &access, error) &&
           volume_read_tar(access.volume, access.path, api_send_archive, call, error) &&
           http_respond_end(call->http, error);
}

static bool put_tar(ApiCall *call, GError **error)
{
    g_auto(Access) access = {0};
    unsigned flags = 0;
    TarTotals totals;
    return api_check_plain_put(call, NULL, error) && read_parents(call, &flags, error) &&
           begin(call, true, &access, error) &&
           volume_write_tar(access.volume, access.path, flags, api_receive_bytes, call->http,
                            &totals, error) &&
           api_respond_unpacked(call, totals);
}

bool api_send_volume_file(ApiCall *call, VolumeConnection *volume, const char *path, GError **error)
{
    g_autoptr(VolumeFile) file = volume_open_file(volume, path, error);
    if (!file)
        return false;
    api_confine_response(call);
    return http_respond_start(call->http, 200, "application/octet-stream",
                              (int64_t)file->status.size, error) &&
           (g_str_equal(call->http->request->method, "HEAD") ||
            volume_read(volume, file, api_send_bytes, call->http, error)) &&
           http_respond_end(call->http, error);
}

static bool read_attribute(const json_t *object, const char *key, int64_t max, uint32_t flag,
                           uint32_t *ret_value, uint32_t *flags, GError **error)
{
    int64_t value = -1;
    bool is_good = json_read_int(object, key, JSON_OPTIONAL, 0, max, &value, error);
    *ret_value = (uint32_t)value;
    *flags |= value < 0 ? 0 : flag;
    return is_good;
}

bool api_read_volume_attributes(const json_t *object, const char *mode_key, const char *uid_key,
                                const char *gid_key, VolumeAttributes *ret, GError **error)
{
    *ret = (VolumeAttributes){0};
    ShareStat *values = &ret->values;
    return read_attribute(object, mode_key, ALLPERMS, SHARE_SET_MODE, &values->mode, &ret->flags,
                          error) &&
           read_attribute(object, uid_key, UINT32_MAX - 1, SHARE_SET_UID, &values->uid, &ret->flags,
                          error) &&
           read_attribute(object, gid_key, UINT32_MAX - 1, SHARE_SET_GID, &values->gid, &ret->flags,
                          error);
}

#define FILES "/v1/volumes/{volume}/files"

const Route volume_file_routes[] = {
    {"POST", FILES ":stat", stat_path, ROLE_MEMBER, ROUTE_JSON},
    {"POST", FILES ":list", list_directory, ROLE_MEMBER, ROUTE_JSON},
    {"POST", FILES ":mkdir", make_directory, ROLE_MEMBER, ROUTE_JSON},
    {"POST", FILES ":update", update_path, ROLE_MEMBER, ROUTE_JSON},
    {"POST", FILES ":remove", remove_path, ROLE_MEMBER, ROUTE_JSON},
    {"GET", FILES "/content", get_content, ROLE_MEMBER},
    {"PUT", FILES "/content", put_content, ROLE_MEMBER},
    {"GET", FILES "/tar", get_tar, ROLE_MEMBER},
    {"PUT", FILES "/tar", put_tar, ROLE_MEMBER},
    {0},
};
