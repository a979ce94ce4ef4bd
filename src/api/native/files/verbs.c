/* POST ~/files:<verb>, with JSON bodies. */
#include "api/native/files/fields.h"
#include "base/base64.h"
#include "control/files/replay.h"
#include "control/files/transfer.h"

#include <string.h>

#define DATA_MAX ((size_t)16 << 20)
#define WRITE_BODY_MAX ((size_t)24 << 20)
#define BATCH_ENTRIES_MAX 256
#define BATCH_DATA_MAX ((size_t)3 << 20)
#define BATCH_BODY_MAX ((size_t)6 << 20)

typedef struct {
    char *path;
    GBytes *data;
    bool appends;
} Write;

/* A request, read and checked. */
typedef struct {
    FilePlace place;
    char *path, *new_path;
    unsigned flags;
    GArray *writes;
} Request;

static void write_done(void *data)
{
    Write *write = data;
    g_free(write->path);
    g_bytes_unref(write->data);
}

static void request_done(Request *request)
{
    g_free(request->path);
    g_free(request->new_path);
    g_clear_pointer(&request->writes, g_array_unref);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Request, request_done)

static bool read_request(const ApiCall *call, const char *path_key, Request *ret, GError **error)
{
    if (!api_file_place(call, &ret->place, error))
        return false;
    ret->place.path = ret->path = api_read_path(call->body, path_key, error);
    return ret->path != NULL;
}

static bool read_flag(const ApiCall *call, const char *key, bool is_set, unsigned flag,
                      Request *request, GError **error)
{
    bool is_good = json_read_bool(call->body, key, JSON_OPTIONAL, &is_set, error);
    request->flags |= is_set ? flag : 0;
    return is_good;
}

static bool respond_keyed(ApiCall *call, bool always_runs, IdempotentFunc run, Request *request,
                          GError **error)
{
    FileKey key = {request->place.sandbox_id, call->route->path,
                   http_header_get(call->http->request, "Idempotency-Key"), call->body,
                   always_runs};
    return api_respond(call, 200, files_run_keyed(&key, run, request, error));
}

static json_t *ok_if(bool is_good)
{
    return is_good ? json_pack("{s:b}", "ok", true) : NULL;
}

static bool stat_path(ApiCall *call, GError **error)
{
    g_auto(Request) request = {0};
    g_autoptr(FileInfo) info =
        read_request(call, "path", &request, error) ? files_stat(&request.place, error) : NULL;
    return info && api_respond(call, 200, json_pack("{s:o}", "entry", api_file_to_json(info)));
}

/* A cursor is the last path of its page, in base64. */
static bool read_cursor(const json_t *body, char **ret_after, GError **error)
{
    const char *cursor = NULL;
    if (!json_read_string(body, "cursor", JSON_OPTIONAL, &cursor, error))
        return false;
    if (!cursor || !*cursor)
        return true;
    g_autoptr(GBytes) path = base64_decode(cursor, NULL);
    size_t size = 0;
    const char *data = path ? g_bytes_get_data(path, &size) : NULL;
    if (size == 0 || size > FILE_PATH_MAX || data[0] != '/')
        return fail_field(error, "cursor", "`cursor` did not come from a listing");
    *ret_after = g_strndup(data, size);
    return true;
}

static bool list_directory(ApiCall *call, GError **error)
{
    g_auto(Request) request = {0};
    int64_t depth = 1;
    int64_t limit = 0;
    g_autofree char *after = NULL;
    if (!read_request(call, "path", &request, error) ||
        !json_read_int(call->body, "depth", JSON_OPTIONAL, 0, UINT32_MAX, &depth, error) ||
        !json_read_int(call->body, "limit", JSON_OPTIONAL, 1, FILE_PAGE_MAX, &limit, error) ||
        !read_cursor(call->body, &after, error))
        return false;
    /* A client that did not ask for pages would take the first for the whole. */
    FilePage page = {after, limit ? (size_t)limit : FILE_PAGE_MAX};
    g_autoptr(GPtrArray) infos =
        limit || after ? files_list_page(&request.place, (uint32_t)depth, &page, error)
                       : files_list(&request.place, (uint32_t)depth, error);
    if (!infos)
        return false;
    json_t *entries = json_array();
    for (size_t i = 0; i < infos->len; i++)
        json_array_append_new(entries, api_file_to_json(infos->pdata[i]));
    const char *last = page.has_more ? ((FileInfo *)infos->pdata[infos->len - 1])->path : NULL;
    g_autofree char *cursor = last ? g_base64_encode((const guchar *)last, strlen(last)) : NULL;
    return api_respond(call, 200,
                       json_pack("{s:o, s:s*}", "entries", entries, "next_cursor", cursor));
}

static bool read_part(ApiCall *call, GError **error)
{
    g_auto(Request) request = {0};
    int64_t offset = 0;
    int64_t length = 0;
    if (!read_request(call, "path", &request, error) ||
        !json_read_int(call->body, "offset", JSON_OPTIONAL, 0, INT64_MAX, &offset, error) ||
        !json_read_int(call->body, "length", JSON_REQUIRED, 0, DATA_MAX, &length, error))
        return false;
    g_autoptr(FileReader) reader = file_reader_open(&request.place, offset, length, error);
    g_autoptr(GBytes) bytes = reader ? file_reader_gather(reader, error) : NULL;
    if (!bytes)
        return false;
    api_confine_response(call);
    http_respond(call->http, 200, "application/octet-stream", g_bytes_get_data(bytes, NULL),
                 g_bytes_get_size(bytes));
    return true;
}

static const Write *add_write(Request *request, const json_t *object, GError **error)
{
    if (!request->writes) {
        request->writes = g_array_new(false, true, sizeof(Write));
        g_array_set_clear_func(request->writes, write_done);
    }
    g_array_set_size(request->writes, request->writes->len + 1);
    Write *write = &g_array_index(request->writes, Write, request->writes->len - 1);
    const char *encoded = NULL;
    write->path = api_read_path(object, "path", error);
    if (!write->path || !json_read_string(object, "data_base64", JSON_REQUIRED, &encoded, error) ||
        !json_read_bool(object, "append", JSON_OPTIONAL, &write->appends, error))
        return NULL;
    write->data = base64_decode(encoded, error);
    return write->data || fail_prefix(error, "`data_base64`") ? write : NULL;
}

static bool write_all(const Request *request, GError **error)
{
    g_autoptr(FileWriter) writer = file_writer_open(&request->place, request->flags, error);
    for (size_t i = 0; writer && i < request->writes->len; i++) {
        const Write *write = &g_array_index(request->writes, Write, i);
        if (!file_writer_put(writer, &(FilePut){write->path, write->appends ? PUT_APPEND : 0},
                             error) ||
            !file_writer_write(writer, g_bytes_get_data(write->data, NULL),
                               g_bytes_get_size(write->data), error))
            return false;
    }
    g_autofree char *last = writer ? file_writer_finish(writer, error) : NULL;
    return last != NULL;
}

static json_t *run_write(void *data, GError **error)
{
    const Request *request = data;
    size_t size = g_bytes_get_size(g_array_index(request->writes, Write, 0).data);
    return write_all(request, error) ? json_pack("{s:I}", "bytes_written", (json_int_t)size) : NULL;
}

static bool begin_writes(ApiCall *call, size_t body_max, Request *request, GError **error)
{
    return api_read_json(call, body_max, error) && api_file_place(call, &request->place, error) &&
           read_flag(call, "parents", false, FILE_PARENTS, request, error);
}

static bool write_one(ApiCall *call, GError **error)
{
    g_auto(Request) request = {0};
    const Write *write = begin_writes(call, WRITE_BODY_MAX, &request, error)
                             ? add_write(&request, call->body, error)
                             : NULL;
    if (write && g_bytes_get_size(write->data) > DATA_MAX)
        return fail_field(error, "data_base64", "the data is over %zu MiB; PUT it to files/content",
                          DATA_MAX >> 20);
    return write && respond_keyed(call, false, run_write, &request, error);
}

static json_t *run_batch(void *data, GError **error)
{
    const Request *request = data;
    int count = request->writes ? (int)request->writes->len : 0;
    return count == 0 || write_all(request, error) ? json_pack("{s:i}", "files_written", count)
                                                   : NULL;
}

static bool write_batch(ApiCall *call, GError **error)
{
    g_auto(Request) request = {0};
    json_t *entries = NULL;
    if (!begin_writes(call, BATCH_BODY_MAX, &request, error) ||
        !json_read_array(call->body, "entries", JSON_REQUIRED, &entries, error))
        return false;
    if (json_array_size(entries) > BATCH_ENTRIES_MAX)
        return fail_field(error, "entries", "a batch has at most %d entries", BATCH_ENTRIES_MAX);
    size_t size = 0;
    for (size_t i = 0; i < json_array_size(entries); i++) {
        const Write *write = add_write(&request, json_array_get(entries, i), error);
        if (!write)
            return fail_prefix(error, "entry %zu", i);
        size += strlen(write->path) + g_bytes_get_size(write->data);
    }
    if (size > BATCH_DATA_MAX)
        return fail_field(error, "entries", "a batch has at most %zu MiB of data and paths",
                          BATCH_DATA_MAX >> 20);
    return respond_keyed(call, false, run_batch, &request, error);
}

static json_t *run_mkdir(void *data, GError **error)
{
    const Request *request = data;
    g_autoptr(FileInfo) info = files_mkdir(&request->place, request->flags, NULL, error);
    return ok_if(info);
}

static bool make_directory(ApiCall *call, GError **error)
{
    g_auto(Request) request = {0};
    return read_request(call, "path", &request, error) &&
           read_flag(call, "parents", true, FILE_PARENTS, &request, error) &&
           respond_keyed(call, true, run_mkdir, &request, error);
}

static json_t *run_remove(void *data, GError **error)
{
    const Request *request = data;
    return ok_if(files_remove(&request->place, request->flags, error));
}

static bool remove_path(ApiCall *call, GError **error)
{
    g_auto(Request) request = {0};
    return read_request(call, "path", &request, error) &&
           read_flag(call, "recursive", false, FILE_RECURSIVE, &request, error) &&
           respond_keyed(call, true, run_remove, &request, error);
}

static json_t *run_rename(void *data, GError **error)
{
    const Request *request = data;
    g_autoptr(FileInfo) info = files_rename(&request->place, request->new_path, 0, error);
    return ok_if(info);
}

static bool rename_path(ApiCall *call, GError **error)
{
    g_auto(Request) request = {0};
    if (!read_request(call, "old_path", &request, error))
        return false;
    request.new_path = api_read_path(call->body, "new_path", error);
    return request.new_path && respond_keyed(call, false, run_rename, &request, error);
}

#define FILES "/v1/sandboxes/{sandbox_id}/files"

const Route file_verb_routes[] = {
    {"POST", FILES ":stat", stat_path, ROLE_MEMBER, ROUTE_JSON | ROUTE_READS},
    {"POST", FILES ":list", list_directory, ROLE_MEMBER, ROUTE_JSON | ROUTE_READS},
    {"POST", FILES ":read", read_part, ROLE_MEMBER, ROUTE_JSON | ROUTE_READS},
    {"POST", FILES ":write", write_one, ROLE_MEMBER, ROUTE_KEYED},
    {"POST", FILES ":write_batch", write_batch, ROLE_MEMBER, ROUTE_KEYED},
    {"POST", FILES ":mkdir", make_directory, ROLE_MEMBER, ROUTE_JSON | ROUTE_KEYED},
    {"POST", FILES ":remove", remove_path, ROLE_MEMBER, ROUTE_JSON | ROUTE_KEYED},
    {"POST", FILES ":rename", rename_path, ROLE_MEMBER, ROUTE_JSON | ROUTE_KEYED},
    {0},
};
