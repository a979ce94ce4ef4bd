/* Uploads to a mock S3 server that loses its reply to each upload's first completion. */
#include "unit.h"

#include "base/socket.h"
#include "base/thread.h"
#include "cluster/bucket.h"
#include "http/server.h"

#include <stdatomic.h>
#include <string.h>

#define PART_SIZE (16U << 20)

static GMutex lock;
static GByteArray *parts; /* NULL unless an upload is open */
static GByteArray *object;
static atomic_bool drops_upload; /* in place of completing it */

static void answer(HttpExchange *exchange, GBytes *body)
{
    const HttpHead *request = exchange->request;
    if (g_str_has_suffix(request->target, "?uploads=")) {
        parts = g_byte_array_new();
        http_respond_text(exchange, 200, "<UploadId>1</UploadId>");
    } else if (g_str_equal(request->method, "GET")) {
        char *rest = NULL;
        size_t first = strtoul(http_header_get(request, "Range") + strlen("bytes="), &rest, 10);
        size_t end = strtoul(rest + 1, NULL, 10) + 1;
        if (object && end <= object->len)
            http_respond(exchange, 206, NULL, object->data + first, end - first);
        else
            http_respond_text(exchange, 404, "<Code>NoSuchKey</Code>");
    } else if (!parts) {
        http_respond_text(exchange, 404, "<Code>NoSuchUpload</Code>");
    } else if (g_str_equal(request->method, "PUT")) {
        size_t size = 0;
        const uint8_t *bytes = g_bytes_get_data(body, &size);
        g_byte_array_append(parts, bytes, (guint)size);
        http_header_set(exchange->response, "ETag", "\"tag\"");
        http_respond(exchange, 200, NULL, "", 0);
    } else {
        if (!drops_upload)
            object = g_steal_pointer(&parts);
        g_clear_pointer(&parts, g_byte_array_unref);
        stream_abort(exchange->stream);
    }
}

static void handle(HttpExchange *exchange, G_GNUC_UNUSED void *data)
{
    g_autoptr(GBytes) body = http_read_all(exchange, PART_SIZE, NULL);
    g_autoptr(GMutexLocker) held = g_mutex_locker_new(&lock);
    if (body)
        answer(exchange, body);
}

static void *serve(void *listener)
{
    static HttpServer server = {handle};
    http_serve(&server, GPOINTER_TO_INT(listener));
    return NULL;
}

static Bucket *open_mock(void)
{
    g_setenv("no_proxy", "*", TRUE);
    int listener = socket_listen_tcp("127.0.0.1:0", NULL);
    assert_true(listener >= 0 && thread_start("s3", serve, GINT_TO_POINTER(listener), NULL));
    g_autofree char *address = socket_local_address(listener);
    g_autofree char *key = g_strnfill((size_t)2 * DATA_KEY_SIZE, '0');
    auto_json json_t *settings =
        json_pack("{s:s+, s:s, s:s, s:s, s:s}", "url", "http://", address, "region", "here",
                  "access_key", "key", "secret_key", "secret", "data_key", key);
    bucket_configure(settings);
    return bucket_open(NULL);
}

/* Its last part is a single byte. */
static bool upload_filled(Bucket *bucket, uint8_t byte, GError **error)
{
    g_autoptr(GByteArray) data = g_byte_array_set_size(g_byte_array_new(), 2 * PART_SIZE + 1);
    memset(data->data, byte, data->len);
    g_autoptr(Upload) upload = upload_new(bucket, "pack");
    return upload_add(upload, data, error) && upload_finish(upload, error);
}

UNIT_TEST(a_lost_reply_is_settled_by_what_is_stored)
{
    g_autoptr(Bucket) bucket = open_mock();
    assert_true(upload_filled(bucket, 'a', NULL));
    g_autoptr(GByteArray) last = bucket_get(bucket, "pack", (uint64_t)2 * PART_SIZE, 1, NULL);
    assert_true(last && last->data[0] == 'a');

    /* The earlier object has the same name and size. */
    drops_upload = true;
    g_autoptr(GError) error = NULL;
    assert_false(upload_filled(bucket, 'b', &error));
    assert_non_null(strstr(error->message, "NoSuchUpload"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_lost_reply_is_settled_by_what_is_stored)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
