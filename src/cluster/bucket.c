#include "cluster/bucket.h"

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/id.h"
#include "base/portable.h"
#include "cluster/signature.h"
#include "http/header_line.h"

#include <curl/curl.h>
#include <openssl/sha.h>
#include <string.h>

#define PATIENCE MINUTES(1)
#define PAUSE_MAX SECONDS(4)
#define STALL_SECONDS 30L
#define PART_SIZE (16U << 20) /* 10,000 of them make an object */
#define TAIL_SIZE 64U
#define XML_HEAD_MAX (64U << 10)
#define REPLY_MAX (512U << 20)

struct Bucket {
    uint8_t data_key[DATA_KEY_SIZE];
    CURL *curl;
    WantedHeader tag;
};

struct Upload {
    Bucket *bucket;
    char *key;
    char *id; /* percent-encoded; NULL unless the server holds parts */
    GByteArray *pending;
    GString *parts;
    int part_count;
};

typedef struct {
    const char *method, *key;
    const char *query; /* sorted and encoded, as it is signed as it is */
    const void *body;
    size_t size;
    const char *range;
} Request;

static GMutex lock;
static json_t *present_settings;

void bucket_configure(const json_t *settings)
{
    SCOPE_LOCK(&lock);
    json_decref(present_settings);
    present_settings = json_deep_copy(settings);
}

json_t *bucket_settings(void)
{
    SCOPE_LOCK(&lock);
    return json_deep_copy(present_settings);
}

Bucket *bucket_open(GError **error)
{
    auto_json json_t *settings = bucket_settings();
    g_autoptr(Bucket) bucket = g_new0(Bucket, 1);
    *bucket = (Bucket){.curl = curl_easy_init()};
    if (bucket->curl &&
        hex_decode(json_get_string(settings, "data_key"), bucket->data_key, DATA_KEY_SIZE))
        return g_steal_pointer(&bucket);
    error_set(error, ERROR_UNAVAILABLE, "the bucket is not known yet");
    return NULL;
}

void bucket_free(Bucket *bucket)
{
    curl_easy_cleanup(bucket->curl);
    g_free(bucket);
}

const uint8_t *bucket_data_key(const Bucket *bucket)
{
    return bucket->data_key;
}

static size_t collect(char *bytes, G_GNUC_UNUSED size_t one, size_t size, void *data)
{
    GByteArray *reply = data;
    if (reply->len + size > REPLY_MAX)
        return 0;
    g_byte_array_append(reply, (const uint8_t *)bytes, (guint)size);
    return size;
}

char *xml_find_element(const void *reply, size_t size, const char *name)
{
    g_autofree char *text = g_strndup(reply, MIN(size, XML_HEAD_MAX));
    g_autofree char *tag = g_strdup_printf("<%s>", name);
    const char *start = text ? strstr(text, tag) : NULL;
    return start ? g_strndup(start + strlen(tag), strcspn(start + strlen(tag), "<")) : NULL;
}

G_GNUC_PRINTF(2, 3) static void add_line(GPtrArray *lines, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_ptr_array_add(lines, g_strdup_vprintf(format, arguments));
    va_end(arguments);
}

/* A proxy may drop such a port from Host, which would spoil the signature. */
static bool is_usual_port(GUri *uri)
{
    return g_uri_get_port(uri) == (g_str_equal(g_uri_get_scheme(uri), "https") ? 443 : 80);
}

/* NULL if `url` is malformed. */
static struct curl_slist *signed_headers(const json_t *settings, const Request *request,
                                         const char *url)
{
    g_autoptr(GUri) uri = g_uri_parse(url, G_URI_FLAGS_ENCODED, NULL);
    if (!uri || !g_uri_get_host(uri))
        return NULL;
    g_autofree char *origin =
        g_uri_join(G_URI_FLAGS_ENCODED, NULL, NULL, g_uri_get_host(uri),
                   is_usual_port(uri) ? -1 : g_uri_get_port(uri), "", NULL, NULL);
    uint8_t digest[SHA256_DIGEST_LENGTH];
    g_autofree char *hex = hex_encode(SHA256(request->body, request->size, digest), sizeof digest);
    g_autoptr(GDateTime) now = g_date_time_new_now_utc();
    g_autofree char *time = g_date_time_format(now, "%Y%m%dT%H%M%SZ");
    const char *token = json_get_string(settings, "session_token");
    g_autoptr(GPtrArray) lines = g_ptr_array_new_with_free_func(g_free);
    if (request->method[0] == 'P')
        add_line(lines, "content-type:application/octet-stream");
    add_line(lines, "host:%s", origin + strlen("//"));
    add_line(lines, "x-amz-content-sha256:%s", hex);
    add_line(lines, "x-amz-date:%s", time);
    if (token)
        add_line(lines, "x-amz-security-token:%s", token);
    g_ptr_array_add(lines, NULL);
    g_autofree char *authorization = signature_header(&(SignedRequest){
        request->method, g_uri_get_path(uri), request->query, (const char *const *)lines->pdata,
        time, hex, json_get_string(settings, "region"), json_get_string(settings, "access_key"),
        json_get_string(settings, "secret_key")});
    struct curl_slist *headers = curl_slist_append(NULL, authorization);
    for (guint i = 0; lines->pdata[i]; i++)
        headers = curl_slist_append(headers, lines->pdata[i]);
    return headers;
}

static CURLcode send_request(Bucket *bucket, const json_t *settings, const Request *request,
                             GByteArray *reply)
{
    const char *base = json_get_string(settings, "url");
    g_autofree char *url = g_strconcat(base, g_str_has_suffix(base, "/") ? "" : "/", request->key,
                                       request->query ? "?" : NULL, request->query, NULL);
    struct curl_slist *headers = signed_headers(settings, request, url);
    if (!headers)
        return CURLE_URL_MALFORMAT;
    CURL *curl = bucket->curl;
    curl_easy_reset(curl);
    if (request->method[0] == 'P') {
        curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)request->size);
        curl_easy_setopt(curl, CURLOPT_POSTFIELDS, request->size ? request->body : "");
    }
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, request->method);
    curl_easy_setopt(curl, CURLOPT_RANGE, request->range);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(curl, CURLOPT_CAINFO, portable_certificates());
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, STALL_SECONDS);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, STALL_SECONDS);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, collect);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, reply);
    bucket->tag = (WantedHeader){"ETag"};
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, wanted_header_take);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, &bucket->tag);
    CURLcode code = curl_easy_perform(curl);
    curl_slist_free_all(headers);
    return code;
}

/* ERROR_UNAVAILABLE is worth another try. */
static GByteArray *try_request(Bucket *bucket, const Request *request, GError **error)
{
    g_autoptr(GByteArray) reply = g_byte_array_new();
    auto_json json_t *settings = bucket_settings();
    if (!json_object_get(settings, "access_key")) {
        error_set(error, ERROR_UNAVAILABLE, "there are no keys for it yet; see the api's log");
        return NULL;
    }
    CURLcode code = send_request(bucket, settings, request, reply);
    if (code != CURLE_OK) {
        error_set(error, ERROR_UNAVAILABLE, "%s", curl_easy_strerror(code));
        return NULL;
    }
    long status = 0;
    curl_easy_getinfo(bucket->curl, CURLINFO_RESPONSE_CODE, &status);
    /* Completing an upload can fail after its status has gone out. */
    bool may_be_error = status >= 300 || g_str_equal(request->method, "POST");
    g_autofree char *fault =
        may_be_error ? xml_find_element(reply->data, reply->len, "Code") : NULL;
    /* S3 deletes what is not there without complaint, but not every server that is like it. */
    bool is_gone = g_str_equal(request->method, "DELETE") && g_strcmp0(fault, "NoSuchKey") == 0;
    if ((status < 300 && !fault) || is_gone)
        return g_steal_pointer(&reply);
    g_autofree char *name = g_utf8_make_valid(fault ? fault : "", -1);
    bool will_pass = status < 300 || status >= 500 || status == 408 || status == 429 ||
                     g_str_equal(name, "RequestTimeout") || g_str_equal(name, "ExpiredToken");
    error_set(error, will_pass ? ERROR_UNAVAILABLE : ERROR_PRECONDITION, "it answered %ld %.64s",
              status, name);
    return NULL;
}

static GByteArray *perform(Bucket *bucket, const Request *request, GError **error)
{
    Deadline patience = DEADLINE_NEVER;
    for (int64_t pause = MILLISECONDS(100);; pause = MIN(2 * pause, PAUSE_MAX)) {
        g_autoptr(GError) cause = NULL;
        GByteArray *reply = try_request(bucket, request, &cause);
        if (!cause)
            return reply;
        patience = MIN(patience, deadline_in(PATIENCE));
        if (!error_is(cause, ERROR_UNAVAILABLE) || deadline_poll_ms(patience) == 0) {
            error_set(error, ERROR_UNAVAILABLE, "the S3 server cannot %s %s: %s", request->method,
                      request->key, cause->message);
            error_add_detail(error, "reason", "object_store");
            return NULL;
        }
        g_usleep((gulong)g_random_int_range((gint32)pause / 2, (gint32)pause));
    }
}

static bool run(Bucket *bucket, const Request *request, GError **error)
{
    g_autoptr(GByteArray) reply = perform(bucket, request, error);
    return reply != NULL;
}

bool bucket_put(Bucket *bucket, const char *key, const GByteArray *data, GError **error)
{
    return run(bucket, &(Request){"PUT", key, NULL, data->data, data->len}, error);
}

GByteArray *bucket_get(Bucket *bucket, const char *key, uint64_t offset, uint64_t size,
                       GError **error)
{
    g_autofree char *range =
        size ? g_strdup_printf("%" PRIu64 "-%" PRIu64, offset, offset + size - 1) : NULL;
    g_autoptr(GByteArray) reply = perform(bucket, &(Request){"GET", key, .range = range}, error);
    if (!reply || !size || reply->len == size)
        return g_steal_pointer(&reply);
    error_set(error, ERROR_PRECONDITION, "%s in the bucket has the wrong length", key);
    return NULL;
}

bool bucket_delete(Bucket *bucket, const char *key, GError **error)
{
    return run(bucket, &(Request){"DELETE", key}, error);
}

Upload *upload_new(Bucket *bucket, const char *key)
{
    Upload upload = {bucket, g_strdup(key), NULL, g_byte_array_new(),
                     g_string_new("<CompleteMultipartUpload>")};
    return g_memdup2(&upload, sizeof upload);
}

static bool begin_parts(Upload *upload, GError **error)
{
    g_autoptr(GByteArray) reply =
        perform(upload->bucket, &(Request){"POST", upload->key, "uploads="}, error);
    if (!reply)
        return false;
    g_autofree char *id = xml_find_element(reply->data, reply->len, "UploadId");
    upload->id = id ? g_uri_escape_string(id, NULL, FALSE) : NULL;
    return id || fail(error, ERROR_PROTOCOL, "the S3 server gave no id for the upload");
}

/* Some servers insist that all parts but the last have one size. */
static bool send_part(Upload *upload, GError **error)
{
    if (!upload->id && !begin_parts(upload, error))
        return false;
    int number = ++upload->part_count;
    g_autofree char *query = g_strdup_printf("partNumber=%d&uploadId=%s", number, upload->id);
    guint size = MIN(upload->pending->len, PART_SIZE);
    Request request = {"PUT", upload->key, query, upload->pending->data, size};
    if (!run(upload->bucket, &request, error))
        return false;
    const char *tag = upload->bucket->tag.value;
    if (!*tag)
        return fail(error, ERROR_PROTOCOL, "the S3 server gave no ETag for a part");
    g_string_append_printf(upload->parts, "<Part><PartNumber>%d</PartNumber><ETag>%s</ETag></Part>",
                           number, tag);
    g_byte_array_remove_range(upload->pending, 0, size);
    return true;
}

bool upload_add(Upload *upload, const GByteArray *data, GError **error)
{
    g_byte_array_append(upload->pending, data->data, data->len);
    while (upload->pending->len >= PART_SIZE + TAIL_SIZE)
        if (!send_part(upload, error))
            return false;
    return true;
}

/* A completion whose reply was lost is refused when it is sent again, as the upload is gone. What
 * is stored is sealed, so its last bytes tell it from an earlier object of that name. */
static bool has_arrived(const Upload *upload, const uint8_t tail[TAIL_SIZE], uint64_t end)
{
    g_autofree char *range = g_strdup_printf("%" PRIu64 "-%" PRIu64, end - TAIL_SIZE, end - 1);
    g_autoptr(GByteArray) found =
        try_request(upload->bucket, &(Request){"GET", upload->key, .range = range}, NULL);
    return found && found->len == TAIL_SIZE && memcmp(found->data, tail, TAIL_SIZE) == 0;
}

bool upload_finish(Upload *upload, GError **error)
{
    if (!upload->id)
        return bucket_put(upload->bucket, upload->key, upload->pending, error);
    uint64_t end = (uint64_t)upload->part_count * PART_SIZE + upload->pending->len;
    uint8_t tail[TAIL_SIZE];
    memcpy(tail, upload->pending->data + upload->pending->len - TAIL_SIZE, TAIL_SIZE);
    while (upload->pending->len > 0)
        if (!send_part(upload, error))
            return false;
    g_autofree char *query = g_strconcat("uploadId=", upload->id, NULL);
    g_string_append(upload->parts, "</CompleteMultipartUpload>");
    Request request = {"POST", upload->key, query, upload->parts->str, upload->parts->len};
    g_autoptr(GError) cause = NULL;
    if (!run(upload->bucket, &request, &cause) && !has_arrived(upload, tail, end)) {
        g_propagate_error(error, g_steal_pointer(&cause));
        return false;
    }
    g_clear_pointer(&upload->id, g_free);
    return true;
}

void upload_free(Upload *upload)
{
    if (upload->id) {
        g_autofree char *query = g_strconcat("uploadId=", upload->id, NULL);
        g_autoptr(GByteArray) reply =
            try_request(upload->bucket, &(Request){"DELETE", upload->key, query}, NULL);
    }
    g_free(upload->key);
    g_free(upload->id);
    g_byte_array_unref(upload->pending);
    g_string_free(upload->parts, TRUE);
    g_free(upload);
}
