/* The contents of files: GET and POST /files. */
#include "api/e2b/envd/envd.h"
#include "api/errors.h"
#include "control/files/transfer.h"
#include "http/inflate.h"
#include "http/multipart.h"

#include <string.h>

#define METADATA_HEADER "x-metadata-"
#define PARTS_MAX 10000

static bool write_body(const void *bytes, size_t size, void *exchange, GError **error)
{
    return http_write(exchange, bytes, size, error);
}

static bool download(HttpExchange *exchange, const FilePlace *place, GError **error)
{
    if (!place->path)
        return fail_field(error, "path", "`path` is missing");
    g_autoptr(FileReader) reader = file_reader_open(place, 0, FILE_TO_END, error);
    if (!reader)
        return false;
    /* These are a guest's bytes, perhaps on the API's own origin. */
    http_header_set(exchange->response, "Content-Security-Policy", "sandbox");
    http_header_set(exchange->response, "X-Content-Type-Options", "nosniff");
    g_autofree char *name = g_uri_escape_string(reader->info->name, NULL, false);
    g_autofree char *disposition = g_strconcat("attachment; filename*=UTF-8''", name, NULL);
    http_header_set(exchange->response, "Content-Disposition", disposition);
    return http_respond_start(exchange, 200, "application/octet-stream",
                              reader->size < 0 ? HTTP_SIZE_CHUNKED : reader->size, error) &&
           file_reader_drain(reader, write_body, exchange, error) &&
           http_respond_end(exchange, error);
}

typedef struct {
    const FilePlace *place;
    char **metadata; /* keys and values in turn */
    json_t *written;
} Upload;

static char **read_metadata(const HttpHead *request)
{
    g_autoptr(GStrvBuilder) pairs = g_strv_builder_new();
    for (size_t i = 0; i < request->header_count; i++) {
        g_autofree char *name = g_ascii_strdown(request->headers[i].name, -1);
        if (g_str_has_prefix(name, METADATA_HEADER))
            g_strv_builder_add_many(pairs, name + strlen(METADATA_HEADER),
                                    request->headers[i].value, NULL);
    }
    return g_strv_builder_end(pairs);
}

static bool write_file(const Upload *upload, const char *path, FileSource source, void *data,
                       GError **error)
{
    if (!path)
        return fail_field(error, "path", "the file has neither a `path` nor a filename");
    FilePut put = {path, .metadata = (const char *const *)upload->metadata};
    g_autoptr(FileWriter) writer = file_writer_open(upload->place, FILE_PARENTS, error);
    g_autofree char *written = writer && file_writer_put(writer, &put, error) &&
                                       file_writer_pour(writer, source, data, error) >= 0
                                   ? file_writer_finish(writer, error)
                                   : NULL;
    if (!written)
        return false;
    g_autofree char *name = g_path_get_basename(written);
    json_t *metadata = upload->metadata[0] ? json_object() : NULL;
    for (char **pair = upload->metadata; *pair; pair += 2)
        json_object_set_new(metadata, pair[0], json_text(pair[1]));
    json_array_append_new(upload->written,
                          json_pack("{s:o, s:s, s:o, s:o*}", "name", json_text(name), "type",
                                    "file", "path", json_text(written), "metadata", metadata));
    return true;
}

static bool write_parts(const Upload *upload, const char *type, Inflater *body, GError **error)
{
    const char *path = upload->place->path;
    g_autoptr(Multipart) parts = multipart_new(type, inflater_read, body, error);
    MultipartPart part;
    for (int count = 0; parts && multipart_next(parts, &part, error); count++) {
        if (!part.name)
            return true;
        if (count == PARTS_MAX)
            return fail(error, ERROR_TOO_LARGE, "an upload has at most %d parts", PARTS_MAX);
        if (!g_str_equal(part.name, "file"))
            continue;
        if (path && json_array_size(upload->written) > 0)
            return fail_field(error, "path", "`path` cannot name several files");
        if (!write_file(upload, path ? path : part.filename, multipart_read, parts, error))
            return false;
    }
    return false;
}

static bool receive(HttpExchange *exchange, const FilePlace *place, GError **error)
{
    static const char form[] = "multipart/form-data";
    g_autoptr(Inflater) body = inflater_new(exchange, error);
    g_auto(GStrv) metadata = read_metadata(exchange->request);
    auto_json json_t *written = json_array();
    Upload upload = {place, metadata, written};
    const char *type = http_header_get(exchange->request, "Content-Type");
    bool is_form = type && g_ascii_strncasecmp(type, form, strlen(form)) == 0;
    if (!body || (is_form ? !write_parts(&upload, type, body, error)
                          : !write_file(&upload, place->path, inflater_read, body, error)))
        return false;
    /* Reading on to the body's end keeps the connection fit for the next request. */
    inflater_read((char[64]){0}, 64, body, NULL);
    http_respond_json(exchange, 200, written);
    return true;
}

bool envd_serve_files(HttpExchange *exchange, const char *sandbox_id, GError **error)
{
    const HttpHead *request = exchange->request;
    g_autofree char *path = NULL;
    g_autofree char *user = NULL;
    if (!http_request_query(request, "path", &path, error) ||
        !http_request_query(request, "username", &user, error))
        return false;
    /* A page may use a signed URL. No cookie counts here. */
    http_header_set(exchange->response, "Access-Control-Allow-Origin", "*");
    FilePlace place = {sandbox_id, user && *user ? user : NULL, path && *path ? path : NULL,
                       .is_privileged = true};
    if (g_str_equal(request->method, "POST"))
        return receive(exchange, &place, error);
    if (g_str_equal(request->method, "GET") || g_str_equal(request->method, "HEAD"))
        return download(exchange, &place, error);
    http_header_set(exchange->response, "Allow", "GET, POST");
    error_set(error, ERROR_INVALID, "this route takes only GET, POST");
    api_error_set_status(error, 405);
    return false;
}
