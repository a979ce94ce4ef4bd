/* Files and tar archives as the bodies of GET and PUT. */
#include "api/native/files/streams.h"

#include "api/errors.h"
#include "api/native/files/fields.h"
#include "api/query.h"

#include <string.h>
#include <sys/stat.h>

typedef struct {
    FilePlace place;
    char *path, *user;
} Target;

static void target_done(Target *target)
{
    g_free(target->path);
    g_free(target->user);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Target, target_done)

bool api_query_path(const ApiCall *call, char **ret, GError **error)
{
    return http_request_query(call->http->request, "path", ret, error) &&
           (*ret ? files_check_path(*ret, error)
                 : fail_field(error, "path", "the query has no `path`"));
}

static bool read_target(const ApiCall *call, Target *ret, GError **error)
{
    const HttpHead *request = call->http->request;
    if (!api_file_place(call, &ret->place, error) || !api_query_path(call, &ret->path, error) ||
        !http_request_query(request, "user", &ret->user, error))
        return false;
    ret->place.path = ret->path;
    ret->place.user = ret->user;
    return true;
}

static bool read_flag(const ApiCall *call, const char *name, unsigned flag, unsigned *flags,
                      GError **error)
{
    bool is_set = false;
    bool is_good = api_query_bool(call, name, &is_set, error);
    *flags |= is_set ? flag : 0;
    return is_good;
}

static bool is_head(const ApiCall *call)
{
    return g_str_equal(call->http->request->method, "HEAD");
}

static bool parse_position(const char *text, int64_t *ret)
{
    return g_ascii_isdigit(text[0]) &&
           g_ascii_string_to_signed(text, 10, 0, INT64_MAX - 1, ret, NULL);
}

/* False for all but one well-formed range of bytes; HTTP lets a server ignore any other. */
static bool parse_range(const char *header, int64_t *ret_offset, int64_t *ret_length)
{
    if (!header || g_ascii_strncasecmp(header, "bytes=", strlen("bytes=")) != 0)
        return false;
    g_auto(GStrv) ends = g_strsplit(header + strlen("bytes="), "-", 2);
    int64_t first = 0;
    int64_t last = INT64_MAX - 1;
    if (g_strv_length(ends) != 2 || (ends[0][0] && !parse_position(ends[0], &first)) ||
        ((ends[1][0] || !ends[0][0]) && !parse_position(ends[1], &last)) || last < first)
        return false;
    *ret_offset = ends[0][0] ? first : -last;
    *ret_length = ends[0][0] ? last - first + 1 : last;
    return true;
}

static char *tag_of(const FileReader *reader)
{
    return reader->version ? g_strdup_printf("\"%s\"", reader->version) : NULL;
}

/* A range counts only if the file has a size, and is still the one that If-Range names. */
static FileReader *open_range(const ApiCall *call, const FilePlace *place, bool *ret_is_partial,
                              GError **error)
{
    const HttpHead *request = call->http->request;
    int64_t offset = 0;
    int64_t length = 0;
    if (!is_head(call) && parse_range(http_header_get(request, "Range"), &offset, &length)) {
        g_autoptr(FileReader) reader = file_reader_open(place, offset, length, error);
        if (!reader)
            return NULL;
        const char *condition = http_header_get(request, "If-Range");
        g_autofree char *tag = tag_of(reader);
        *ret_is_partial = reader->size >= 0 && (!condition || g_strcmp0(condition, tag) == 0);
        if (*ret_is_partial)
            return g_steal_pointer(&reader);
    }
    return file_reader_open(place, 0, is_head(call) ? 0 : FILE_TO_END, error);
}

static bool describe_range(HttpHead *response, const FileReader *reader, GError **error)
{
    int64_t whole = reader->info->size;
    g_autofree char *range =
        reader->size == 0
            ? g_strdup_printf("bytes */%" PRId64, whole)
            : g_strdup_printf("bytes %" PRId64 "-%" PRId64 "/%" PRId64, reader->offset,
                              reader->offset + reader->size - 1, whole);
    http_header_set(response, "Content-Range", range);
    if (reader->size > 0)
        return true;
    error_set(error, ERROR_INVALID, "the range is outside the file's %" PRId64 " bytes", whole);
    api_error_set_status(error, 416);
    return false;
}

/* `tag` is NULL for a file that has none. */
static bool check_if_match(const HttpHead *request, const char *tag, GError **error)
{
    if (!http_header_get(request, "If-Match") || http_header_has_token(request, "If-Match", "*") ||
        (tag && http_header_has_token(request, "If-Match", tag)))
        return true;
    error_set(error, ERROR_PRECONDITION,
              tag ? "the file is not the one that If-Match names"
                  : "the file has no ETag: it is virtual or being written, or the sandbox was "
                    "booted by version 0.1 and needs a stop and a start");
    api_error_set_status(error, 412);
    return false;
}

static bool has_current_copy(const HttpHead *request, const char *tag)
{
    g_autofree char *weak = tag ? g_strconcat("W/", tag, NULL) : NULL;
    return http_header_has_token(request, "If-None-Match", "*") ||
           (tag && (http_header_has_token(request, "If-None-Match", tag) ||
                    http_header_has_token(request, "If-None-Match", weak)));
}

bool api_send_bytes(const void *bytes, size_t size, void *exchange, GError **error)
{
    return http_write(exchange, bytes, size, error);
}

static bool get_content(ApiCall *call, GError **error)
{
    g_auto(Target) target = {0};
    bool is_partial = false;
    if (!read_target(call, &target, error))
        return false;
    target.place.wants_version = true;
    g_autoptr(FileReader) reader = open_range(call, &target.place, &is_partial, error);
    g_autofree char *tag = reader ? tag_of(reader) : NULL;
    if (!reader || !check_if_match(call->http->request, tag, error))
        return false;
    HttpHead *response = call->http->response;
    bool is_known = has_current_copy(call->http->request, tag);
    if (!is_known && is_partial && !describe_range(response, reader, error))
        return false;
    int64_t size = HTTP_SIZE_CHUNKED;
    if (tag)
        http_header_set(response, "ETag", tag);
    if (reader->size >= 0) {
        http_header_set(response, "Accept-Ranges", "bytes");
        size = is_head(call) ? reader->info->size : reader->size;
    }
    api_confine_response(call);
    if (is_known) {
        http_respond(call->http, 304, NULL, NULL, 0);
        return true;
    }
    return http_respond_start(call->http, is_partial ? 206 : 200, "application/octet-stream", size,
                              error) &&
           file_reader_drain(reader, api_send_bytes, call->http, error) &&
           http_respond_end(call->http, error);
}

ssize_t api_receive_bytes(void *buffer, size_t size, void *exchange, GError **error)
{
    return http_read(exchange, buffer, size, error);
}

bool api_query_mode(const ApiCall *call, FilePut *put, GError **error)
{
    g_autofree char *text = NULL;
    guint64 mode = 0;
    if (!http_request_query(call->http->request, "mode", &text, error))
        return false;
    if (text && !g_ascii_string_to_unsigned(text, 8, 0, ALLPERMS, &mode, NULL))
        return fail_field(error, "mode", "`mode` must be in octal, such as 644");
    put->mode = (uint32_t)mode;
    put->flags |= text ? PUT_MODE : 0;
    return true;
}

/* To ignore one of these would store something else than the client means. */
static bool refuse_header(const ApiCall *call, const char *name, GError **error)
{
    const char *value = http_header_get(call->http->request, name);
    return !value || g_ascii_strcasecmp(value, "identity") == 0 ||
           fail(error, ERROR_INVALID, "a file cannot be written with %s", name);
}

/* A workload could change the file between the check and the write. */
static bool refuse_conditions(const ApiCall *call, bool is_exclusive, GError **error)
{
    return refuse_header(call, "If-Match", error) &&
           (is_exclusive || refuse_header(call, "If-None-Match", error)) &&
           refuse_header(call, "If-Unmodified-Since", error);
}

bool api_check_plain_put(const ApiCall *call, bool *ret_is_exclusive, GError **error)
{
    bool is_exclusive = ret_is_exclusive &&
                        g_strcmp0(http_header_get(call->http->request, "If-None-Match"), "*") == 0;
    if (ret_is_exclusive)
        *ret_is_exclusive = is_exclusive;
    return refuse_header(call, "Content-Range", error) &&
           refuse_header(call, "Content-Encoding", error) &&
           refuse_conditions(call, is_exclusive, error);
}

bool api_fail_put(bool is_exclusive, GError **error)
{
    if (is_exclusive && g_strcmp0(error_detail(*error, "errno"), "EEXIST") == 0)
        api_error_set_status(error, 412);
    return false;
}

bool api_respond_written(ApiCall *call, const char *path, int64_t size)
{
    json_t *result = json_pack("{s:I}", "bytes_written", (json_int_t)size);
    api_set_path(result, "path", path);
    return api_respond(call, 200, result);
}

bool api_respond_unpacked(ApiCall *call, TarTotals totals)
{
    return api_respond(call, 200,
                       json_pack("{s:I, s:I}", "files_written", (json_int_t)totals.files,
                                 "bytes_written", (json_int_t)totals.bytes));
}

static bool put_content(ApiCall *call, GError **error)
{
    g_auto(Target) target = {0};
    unsigned flags = 0;
    FilePut put = {0};
    bool is_exclusive = false;
    if (!read_target(call, &target, error) || !api_check_plain_put(call, &is_exclusive, error) ||
        !read_flag(call, "parents", FILE_PARENTS, &flags, error) ||
        !read_flag(call, "append", PUT_APPEND, &put.flags, error) ||
        !api_query_mode(call, &put, error))
        return false;
    put.path = target.path;
    flags |= is_exclusive ? FILE_EXCLUSIVE : 0;
    g_autoptr(FileWriter) writer = file_writer_open(&target.place, flags, error);
    if (!writer || !file_writer_put(writer, &put, error))
        return api_fail_put(is_exclusive, error);
    int64_t size = file_writer_pour(writer, api_receive_bytes, call->http, error);
    g_autofree char *path = size >= 0 ? file_writer_finish(writer, error) : NULL;
    return path ? api_respond_written(call, path, size) : api_fail_put(is_exclusive, error);
}

bool api_send_archive(const void *bytes, size_t size, void *data, GError **error)
{
    ApiCall *call = data;
    if (!call->http->has_responded) {
        api_confine_response(call);
        if (!http_respond_start(call->http, 200, "application/x-tar", HTTP_SIZE_CHUNKED, error))
            return false;
    }
    if (!is_head(call))
        return http_write(call->http, bytes, size, error);
    return http_respond_end(call->http, error) && fail(error, ERROR_CLOSED, "no body is wanted");
}

static bool get_tar(ApiCall *call, GError **error)
{
    g_auto(Target) target = {0};
    unsigned flags = 0;
    if (!read_target(call, &target, error) ||
        !read_flag(call, "follow", FILE_FOLLOW, &flags, error))
        return false;
    return files_read_tar(&target.place, flags, api_send_archive, call, error) &&
           http_respond_end(call->http, error);
}

static bool put_tar(ApiCall *call, GError **error)
{
    g_auto(Target) target = {0};
    unsigned flags = 0;
    TarTotals totals;
    return read_target(call, &target, error) && refuse_conditions(call, false, error) &&
           read_flag(call, "parents", FILE_PARENTS, &flags, error) &&
           files_write_tar(&target.place, flags, api_receive_bytes, call->http, &totals, error) &&
           api_respond_unpacked(call, totals);
}

const Route file_stream_routes[] = {
    {"GET", "/v1/sandboxes/{sandbox_id}/files/content", get_content, ROLE_MEMBER},
    {"PUT", "/v1/sandboxes/{sandbox_id}/files/content", put_content, ROLE_MEMBER},
    {"GET", "/v1/sandboxes/{sandbox_id}/files/tar", get_tar, ROLE_MEMBER},
    {"PUT", "/v1/sandboxes/{sandbox_id}/files/tar", put_tar, ROLE_MEMBER},
    {0},
};
