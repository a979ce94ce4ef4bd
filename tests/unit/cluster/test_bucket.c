/* Uploads to a mock S3 server that loses its reply to each upload's first completion. */
#include "unit.h"

#include "base/socket.h"
#include "base/thread.h"
#include "base/tool.h"
#include "cluster/bucket.h"
#include "cluster/signature.h"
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

/* The example "GET Bucket Lifecycle" of S3's documentation, with its published signature. */
UNIT_TEST(a_signature_is_the_one_that_s3_expects)
{
#define NO_BODY "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"
    g_autofree char *line = signature_header(
        &(SignedRequest){"GET", "/", "lifecycle=",
                         ARGV("host:examplebucket.s3.amazonaws.com",
                              ("x-amz-content-sha256:" NO_BODY), "x-amz-date:20130524T000000Z"),
                         "20130524T000000Z", NO_BODY, "us-east-1", "AKIAIOSFODNN7EXAMPLE",
                         "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY"});
    assert_string_equal(
        line, "Authorization: AWS4-HMAC-SHA256"
              " Credential=AKIAIOSFODNN7EXAMPLE/20130524/us-east-1/s3/aws4_request,"
              " SignedHeaders=host;x-amz-content-sha256;x-amz-date,"
              " Signature=fea454ca298b7da1c68078a5d1bdbfbbe0d65c699e0f91ac7a200a0136783543");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_lost_reply_is_settled_by_what_is_stored),
        cmocka_unit_test(a_signature_is_the_one_that_s3_expects),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
