#include "api/e2b/volumes.h"

#include "api/e2b/reply.h"
#include "api/errors.h"
#include "api/native/files/streams.h"
#include "api/native/files/volume.h"
#include "api/query.h"
#include "base/tool.h"
#include "control/seal/seal.h"
#include "control/tenancy/issuer.h"
#include "model/mount.h"

#include <sys/stat.h>

/* The SDKs send a volume's token and files to https://api.DOMAIN unless E2B_VOLUME_API_URL is set,
 * and with no domain that is E2B's own. This one resolves nowhere, and shows in their error. */
#define CONTENT_DOMAIN "set-e2b-volume-api-url.invalid"
#define DEPTH_MAX 10
#define CHANGE_BODY_MAX 4096
/* What E2B calls the owner of a file that was given none. */
#define DEFAULT_OWNER 9090

json_t *e2b_volume_mounts_read(const json_t *body, GError **error)
{
    json_t *given = NULL;
    if (!json_read_array(body, "volumeMounts", JSON_OPTIONAL, &given, error))
        return NULL;
    auto_json json_t *mounts = json_array();
    for (size_t i = 0; i < json_array_size(given); i++) {
        const json_t *item = json_array_get(given, i);
        VolumeMount mount = {0};
        /* One that was asked to be read-only must not be mounted writable. */
        if (!json_read_string(item, "name", JSON_REQUIRED, &mount.volume, error) ||
            !json_read_string(item, "path", JSON_REQUIRED, &mount.path, error) ||
            !json_check_members(item, ARGV("name", "path"), error))
            return NULL;
        json_array_append_new(mounts, codec_encode(&volume_mount_codec, &mount));
    }
    return g_steal_pointer(&mounts);
}

json_t *e2b_volume_mounts_to_json(const SandboxSpec *spec)
{
    json_t *mounts = json_array();
    for (size_t i = 0; i < json_array_size(spec->volume_mounts); i++) {
        VolumeMount mount = volume_mount_at(spec->volume_mounts, i);
        json_array_append_new(mounts,
                              json_pack("{s:s, s:s}", "name", mount.volume, "path", mount.path));
    }
    return mounts;
}

static json_t *volume_to_json(const Volume *volume)
{
    return json_pack("{s:s, s:s}", "volumeID", volume->id, "name", volume->name);
}

/* The SDKs never renew a token, so it lasts as long as the key that asked for it. */
static bool respond_with_token(ApiCall *call, int status, const Volume *volume, GError **error)
{
    const Caller *caller = &call->caller;
    auto_json json_t *grant = json_pack("[s, s, s, s]", caller->organization_id, caller->user_id,
                                        caller->key_id, caller->issuer);
    g_autofree char *token = seal_json(grant, volume->id, error);
    if (!token)
        return false;
    json_t *json = volume_to_json(volume);
    json_object_update_new(json, json_pack("{s:s, s:s}", "token", token, "domain", CONTENT_DOMAIN));
    return api_respond(call, status, json);
}

static bool admit_token(ApiCall *call, GError **error)
{
    const char *token = api_bearer_token(call->http->request);
    auto_json json_t *grant =
        token ? unseal_json(token, api_parameter(call, "volume"), NULL) : NULL;
    const char *ids[3];
    const char *issuer = NULL;
    if (json_unpack(grant, "[s, s, s, s]", &ids[0], &ids[1], &ids[2], &issuer) < 0)
        return fail(error, ERROR_UNAUTHORIZED, "the request has no token of this volume");
    if (!issuer_check(issuer, error))
        return false;
    g_strlcpy(call->caller.organization_id, ids[0], ID_SIZE);
    g_strlcpy(call->caller.user_id, ids[1], ID_SIZE);
    g_strlcpy(call->caller.key_id, ids[2], ID_SIZE);
    return true;
}

static Volume *find(const ApiCall *call, GError **error)
{
    return volume_get(&call->caller, api_parameter(call, "volume"), error);
}

static bool create_volume(ApiCall *call, GError **error)
{
    const char *name = NULL;
    g_autoptr(Volume) volume = json_read_string(call->body, "name", JSON_REQUIRED, &name, error)
                                   ? volume_create(&call->caller, name, 0, NULL, NULL, error)
                                   : NULL;
    if (error_is(*error, ERROR_CONFLICT))
        api_error_set_status(error, 400);
    return volume && respond_with_token(call, 201, volume, error);
}

static bool list_volumes(ApiCall *call, GError **error)
{
    g_autoptr(GPtrArray) volumes = volume_list(&call->caller, NULL, INT32_MAX, error);
    json_t *items = volumes ? json_array() : NULL;
    for (guint i = 0; volumes && i < volumes->len; i++)
        json_array_append_new(items, volume_to_json(volumes->pdata[i]));
    return api_respond(call, 200, items);
}

static bool get_volume(ApiCall *call, GError **error)
{
    g_autoptr(Volume) volume = find(call, error);
    return volume && respond_with_token(call, 200, volume, error);
}

static bool delete_volume(ApiCall *call, GError **error)
{
    g_autoptr(Volume) volume = find(call, error);
    return volume && volume_delete(volume, error) && api_respond_empty(call, 204);
}

static const char *type_name(uint32_t mode)
{
    if (S_ISREG(mode))
        return "file";
    if (S_ISDIR(mode))
        return "directory";
    return S_ISLNK(mode) ? "symlink" : "unknown";
}

static json_int_t show_owner(uint32_t id)
{
    return id == SHARE_DEFAULT_OWNER ? DEFAULT_OWNER : id;
}

/* The SDKs require each time, and api_time gives none for the epoch itself. */
static json_t *show_time(ShareTime time)
{
    return api_time(MAX(volume_file_time(time), 1));
}

static json_t *entry_to_json(const VolumeFile *file)
{
    const ShareStat *status = &file->status;
    return json_pack("{s:o, s:s, s:o, s:I, s:i, s:I, s:I, s:o, s:o, s:o, s:o*}",                 //
                     "name", json_text(file->name), "type", type_name(status->mode),             //
                     "path", json_text(file->path), "size", (json_int_t)status->size,            //
                     "mode", (int)(status->mode & ALLPERMS),                                     //
                     "uid", show_owner(status->uid), "gid", show_owner(status->gid),             //
                     "atime", show_time(status->accessed), "mtime", show_time(status->modified), //
                     "ctime", show_time(status->changed),                                        //
                     "target", file->link_target ? json_text(file->link_target) : NULL);
}

/* Takes `file`. NULL returns false. */
static bool respond_entry(ApiCall *call, int status, VolumeFile *file)
{
    g_autoptr(VolumeFile) owned = file;
    return owned && api_respond(call, status, entry_to_json(owned));
}

/* `force` overwrites, and makes the parents. */
static bool read_creation(const ApiCall *call, unsigned *ret_flags, VolumeAttributes *ret,
                          GError **error)
{
    auto_json json_t *numbers = json_object();
    for (const char *const *name = ARGV("mode", "uid", "gid"); *name; name++) {
        int64_t value = -1;
        if (!e2b_query_int(call, *name, 0, UINT32_MAX, &value, error))
            return false;
        if (value >= 0)
            json_object_set_new(numbers, *name, json_integer(value));
    }
    bool forces = false;
    bool is_good = api_query_bool(call, "force", &forces, error) &&
                   api_read_volume_attributes(numbers, "mode", "uid", "gid", ret, error);
    *ret_flags = forces ? VOLUME_PARENTS : VOLUME_EXCLUSIVE;
    return is_good;
}

static bool put_file(ApiCall *call, VolumeConnection *volume, const char *path, GError **error)
{
    unsigned flags = 0;
    VolumeAttributes attributes;
    return api_check_plain_put(call, NULL, error) &&
           read_creation(call, &flags, &attributes, error) &&
           respond_entry(
               call, 201,
               volume_write(volume, path, flags, attributes, api_receive_bytes, call->http, error));
}

static bool make_directory(ApiCall *call, VolumeConnection *volume, const char *path,
                           GError **error)
{
    unsigned flags = 0;
    VolumeAttributes attributes;
    return read_creation(call, &flags, &attributes, error) &&
           respond_entry(call, 201, volume_mkdir(volume, path, flags, attributes, error));
}

static bool list_directory(ApiCall *call, VolumeConnection *volume, const char *path,
                           GError **error)
{
    int64_t depth = 1;
    g_autoptr(GPtrArray) files = e2b_query_int(call, "depth", 1, DEPTH_MAX, &depth, error)
                                     ? volume_list_files(volume, path, (uint32_t)depth, error)
                                     : NULL;
    json_t *entries = files ? json_array() : NULL;
    for (guint i = 0; files && i < files->len; i++)
        json_array_append_new(entries, entry_to_json(files->pdata[i]));
    return api_respond(call, 200, entries);
}

static bool stat_path(ApiCall *call, VolumeConnection *volume, const char *path, GError **error)
{
    return respond_entry(call, 200, volume_stat(volume, path, error));
}

static bool update_path(ApiCall *call, VolumeConnection *volume, const char *path, GError **error)
{
    VolumeAttributes attributes;
    return api_read_json(call, CHANGE_BODY_MAX, error) &&
           api_read_volume_attributes(call->body, "mode", "uid", "gid", &attributes, error) &&
           respond_entry(call, 200, volume_set(volume, path, attributes, error));
}

static bool remove_path(ApiCall *call, VolumeConnection *volume, const char *path, GError **error)
{
    return volume_remove(volume, path, true, error) && api_respond_empty(call, 204);
}

typedef bool (*ContentHandler)(ApiCall *call, VolumeConnection *volume, const char *path,
                               GError **error);

static bool open_and_handle(ApiCall *call, ContentHandler handle, GError **error)
{
    g_autofree char *path = NULL;
    g_autoptr(Volume) volume =
        admit_token(call, error) && api_query_path(call, &path, error) ? find(call, error) : NULL;
    g_autoptr(VolumeConnection) connection =
        volume ? volume_connection_open(volume, g_str_equal(call->route->method, "GET"), error)
               : NULL;
    return connection && handle(call, connection, path, error);
}

/* The `code` of these routes' errors is a word, and not the status. */
static bool serve_content(ApiCall *call, ContentHandler handle, GError **error)
{
    if (open_and_handle(call, handle, error))
        return true;
    if (!*error || call->http->has_responded || error_is(*error, ERROR_INTERNAL))
        return false;
    auto_json json_t *body = e2b_error_to_json(*error);
    int status = (int)json_get_int(body, "code");
    json_object_set_new(body, "code", json_string(api_error_code(*error, PLANE_MANAGEMENT)));
    http_respond_json(call->http, status, body);
    g_clear_error(error);
    return true;
}

static bool serve_file(ApiCall *call, GError **error)
{
    bool reads = g_str_equal(call->route->method, "GET");
    return serve_content(call, reads ? api_send_volume_file : put_file, error);
}

static bool serve_directory(ApiCall *call, GError **error)
{
    bool reads = g_str_equal(call->route->method, "GET");
    return serve_content(call, reads ? list_directory : make_directory, error);
}

static bool serve_path(ApiCall *call, GError **error)
{
    if (g_str_equal(call->route->method, "DELETE"))
        return serve_content(call, remove_path, error);
    bool reads = g_str_equal(call->route->method, "GET");
    return serve_content(call, reads ? stat_path : update_path, error);
}

#define CONTENT "/volumecontent/{volume}"

const Route e2b_volume_routes[] = {
    {"POST", "/volumes", create_volume, ROLE_MEMBER, ROUTE_JSON},
    {"GET", "/volumes", list_volumes, ROLE_VIEWER},
    {"GET", "/volumes/{volume}", get_volume, ROLE_MEMBER},
    {"DELETE", "/volumes/{volume}", delete_volume, ROLE_MEMBER},
    {"GET", CONTENT "/file", serve_file, ROLE_NONE},
    {"PUT", CONTENT "/file", serve_file, ROLE_NONE},
    {"GET", CONTENT "/dir", serve_directory, ROLE_NONE},
    {"POST", CONTENT "/dir", serve_directory, ROLE_NONE},
    {"GET", CONTENT "/path", serve_path, ROLE_NONE},
    {"PATCH", CONTENT "/path", serve_path, ROLE_NONE},
    {"DELETE", CONTENT "/path", serve_path, ROLE_NONE},
    {0},
};
