#include "api/native/files/fields.h"

#include "base/base64.h"

#include <string.h>
#include <sys/stat.h>

static bool has_control(const char *text)
{
    while (*text && !g_ascii_iscntrl(*text))
        text++;
    return *text;
}

static bool check_plain(const char *key, const char *path, GError **error)
{
    if (has_control(path))
        return fail_field(error, key, "`%s` holds a control character; send it as `%s_base64`", key,
                          key);
    return fields_refuse_windows_path(key, path, error);
}

static char *decode_path(const char *twin, const char *encoded, GError **error)
{
    g_autoptr(GBytes) bytes = base64_decode(encoded, error);
    if (!bytes) {
        error_prefix(error, "`%s`", twin);
        return NULL;
    }
    size_t size = 0;
    const char *data = g_bytes_get_data(bytes, &size);
    g_autofree char *path = g_strndup(size ? data : "", size);
    return strlen(path) == size || fail_field(error, twin, "`%s` holds a NUL", twin)
               ? g_steal_pointer(&path)
               : NULL;
}

char *api_read_path(const json_t *object, const char *key, GError **error)
{
    g_autofree char *twin = g_strconcat(key, "_base64", NULL);
    const char *encoded = NULL;
    const char *plain = NULL;
    if (!json_read_string(object, twin, JSON_OPTIONAL, &encoded, error) ||
        !json_read_string(object, key, encoded ? JSON_OPTIONAL : JSON_REQUIRED, &plain, error) ||
        (plain && encoded && !fail_field(error, key, "give `%s` or `%s`, not both", key, twin)) ||
        (plain && !check_plain(key, plain, error)))
        return NULL;
    g_autofree char *path = plain ? g_strdup(plain) : decode_path(twin, encoded, error);
    return path && files_check_path(path, error) ? g_steal_pointer(&path) : NULL;
}

void api_set_path(json_t *object, const char *key, const char *path)
{
    json_object_set_new(object, key, json_text(path));
    if (!path || (g_utf8_validate(path, -1, NULL) && !has_control(path)))
        return;
    g_autofree char *twin = g_strconcat(key, "_base64", NULL);
    g_autofree char *encoded = g_base64_encode((const guchar *)path, strlen(path));
    json_object_set_new(object, twin, json_string(encoded));
}

char **api_read_strings(const json_t *object, const char *key, size_t max_count, GError **error)
{
    json_t *array = NULL;
    if (!json_read_array(object, key, JSON_OPTIONAL, &array, error))
        return NULL;
    size_t count = json_array_size(array);
    if (count > max_count && !fail_field(error, key, "`%s` has over %zu items", key, max_count))
        return NULL;
    g_auto(GStrv) texts = g_new0(char *, count + 1);
    for (size_t i = 0; i < count; i++) {
        texts[i] = g_strdup(json_string_value(json_array_get(array, i)));
        if (!texts[i] && !fail(error, ERROR_SHAPE, "`%s` must be an array of strings", key))
            return NULL;
        if (!files_check_path(texts[i], error) && !fail_prefix(error, "`%s`", key))
            return NULL;
    }
    return g_steal_pointer(&texts);
}

static const char *type_name(uint32_t mode)
{
    switch (mode & S_IFMT) {
    case S_IFREG:
        return "file";
    case S_IFDIR:
        return "directory";
    case S_IFLNK:
        return "symlink";
    default:
        return "other";
    }
}

json_t *api_file_to_json(const FileInfo *info)
{
    json_t *entry = json_pack("{s:o, s:s, s:I, s:i, s:o, s:I, s:I, s:o, s:o, s:I}", //
                              "name", json_text(info->name),                        //
                              "file_type", type_name(info->mode),                   //
                              "size_bytes", (json_int_t)info->size,                 //
                              "mode", (int)(info->mode & ALLPERMS),                 //
                              "modified_at", api_time(info->modified_at),           //
                              "owner_uid", (json_int_t)info->uid,                   //
                              "owner_gid", (json_int_t)info->gid,                   //
                              "owner", json_text(info->owner),                      //
                              "group", json_text(info->group),                      //
                              "link_count", (json_int_t)info->link_count);
    api_set_path(entry, "path", info->path);
    api_set_path(entry, "symlink_target", info->link_target);
    if (info->resolved_path) {
        api_set_path(entry, "resolved_path", info->resolved_path);
        json_object_set_new(entry, "resolved_type", json_string(type_name(info->target_mode)));
    }
    return entry;
}

bool api_file_place(const ApiCall *call, FilePlace *ret, GError **error)
{
    g_autoptr(Sandbox) sandbox = api_sandbox(call, error);
    *ret = (FilePlace){api_parameter(call, "sandbox_id")};
    return sandbox &&
           (!call->body || json_read_string(call->body, "user", JSON_OPTIONAL, &ret->user, error));
}

void api_confine_response(ApiCall *call)
{
    HttpHead *response = call->http->response;
    http_header_set(response, "Content-Security-Policy", "sandbox");
    http_header_set(response, "X-Content-Type-Options", "nosniff");
    http_header_set(response, "Cache-Control", "no-store");
}
