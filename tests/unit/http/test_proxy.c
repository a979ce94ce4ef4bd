#include "peer.h"

#include "http/proxy.h"

#include <string.h>

#define GET "GET / HTTP/1.1\r\nHost: a\r\n"
#define OK "HTTP/1.1 200 OK\r\n"
#define CHUNKED "Transfer-Encoding: chunked\r\n\r\n"
#define UPGRADE "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
#define SWITCHING "HTTP/1.1 101 Switching Protocols\r\n" UPGRADE

/* The test plays both `client` and `origin`. */
typedef struct {
    Peer *peer;
    Stream *client, *origin, *upstream;
    HttpProxy proxy;
    ErrorCode code;
} Scene;

static void forward(HttpExchange *exchange, void *data)
{
    Scene *scene = data;
    g_autoptr(GError) error = NULL;
    http_strip_hop_by_hop(exchange->request);
    if (http_proxy(exchange, scene->upstream, &scene->proxy, &error))
        return;
    scene->code = error_code(error);
    if (!exchange->has_responded)
        http_respond(exchange, 502, NULL, NULL, 0);
}

static void begin(Scene *scene, const char *request)
{
    peer_pair(&scene->origin, &scene->upstream);
    scene->peer = peer_serve((HttpServer){forward, .data = scene});
    scene->client = scene->peer->client;
    peer_send(scene->client, request);
}

static void end(Scene *scene)
{
    peer_free(scene->peer);
    stream_free(scene->origin);
    stream_free(scene->upstream);
}

static void pass(Stream *from, Stream *to, const char *text)
{
    peer_send(from, text);
    peer_expect(to, text);
}

UNIT_TEST(hop_by_hop_headers_go)
{
    Scene scene = {0};
    begin(&scene, GET "Connection: x-hop, host, upgrade\r\nUpgrade: h2c\r\nX-Hop: 1\r\n"
                      "te: trailers\r\nX-End: 2\r\n\r\n");
    peer_expect(scene.origin, GET "X-End: 2\r\n\r\n");
    peer_send(scene.origin, OK "Keep-Alive: timeout=5\r\nContent-Length: 2\r\n\r\nab");
    peer_expect(scene.client, OK "Content-Length: 2\r\n\r\nab");
    end(&scene);
}

UNIT_TEST(bodies_flow_both_ways_at_once)
{
    Scene scene = {0};
    begin(&scene, GET "Expect: 100-continue\r\n" CHUNKED);
    peer_expect(scene.origin, GET "Expect: 100-continue\r\n" CHUNKED);
    pass(scene.origin, scene.client, "HTTP/1.1 100 Continue\r\n\r\n");
    pass(scene.client, scene.origin, "1\r\na\r\n");
    peer_send(scene.origin, OK CHUNKED);
    peer_expect(scene.client, OK "Connection: close\r\n" CHUNKED);
    pass(scene.origin, scene.client, "1\r\nb\r\n");
    pass(scene.client, scene.origin, "0\r\n\r\n");
    pass(scene.origin, scene.client, "0\r\n\r\n");
    end(&scene);
}

UNIT_TEST(a_body_that_ends_by_closing_becomes_chunks)
{
    Scene scene = {0};
    begin(&scene, GET "\r\n");
    peer_send(scene.origin, "HTTP/1.0 200 Fine\r\n\r\nab");
    stream_end_writing(scene.origin);
    peer_expect(scene.client, OK CHUNKED "2\r\nab\r\n0\r\n\r\n");
    end(&scene);
}

UNIT_TEST(a_slow_client_slows_the_origin)
{
    Scene scene = {0};
    begin(&scene, GET "\r\n");
    pass(scene.origin, scene.client, OK "Content-Length: 1000000000\r\n\r\n");
    size_t size = (size_t)32 << 20;
    g_autofree char *bulk = g_malloc0(size);
    assert_false(stream_write(scene.origin, bulk, size, deadline_in(MILLISECONDS(300)), NULL));
    end(&scene);
}

UNIT_TEST(a_requested_upgrade_opens_a_tunnel)
{
    Scene scene = {0};
    begin(&scene, GET UPGRADE "early");
    peer_expect(scene.origin, GET UPGRADE);
    pass(scene.origin, scene.client, SWITCHING "hello");
    peer_expect(scene.origin, "early");
    stream_end_writing(scene.client);
    peer_expect_end(scene.origin);
    pass(scene.origin, scene.client, "late");
    stream_end_writing(scene.origin);
    peer_expect_end(scene.client);
    end(&scene);
}

UNIT_TEST(an_unrequested_upgrade_opens_none)
{
    Scene scene = {0};
    begin(&scene, GET "\r\n");
    peer_send(scene.origin, SWITCHING);
    peer_expect(scene.client, "HTTP/1.1 502");
    end(&scene);
    assert_int_equal(scene.code, ERROR_PROTOCOL);
}

typedef struct {
    bool can_reuse, can_retry;
} Aftermath;

/* Of a request with no body, to a server that gives that answer and closes. */
static Aftermath ask(const char *method, const char *connection, const char *answer)
{
    g_autoptr(Stream) origin = NULL;
    g_autoptr(Stream) upstream = NULL;
    peer_pair(&origin, &upstream);
    peer_send(origin, answer);
    stream_end_writing(origin);
    g_auto(HttpMessage) request = {.head = http_request_new(method, "/"), .has_ended = true};
    g_auto(HttpMessage) reply = {.read_ahead = SIZE_MAX};
    http_header_add(request.head, "Connection", connection);
    g_auto(Http1) codec = http1_ask(upstream, &request, &reply);
    short wait = 0;
    assert_true(http1_write(&codec, &wait, NULL));
    while (http1_wants_read(&codec))
        http1_read(&codec, &wait, &reply.failure);
    return (Aftermath){http1_can_reuse(&codec), http1_can_retry(&codec)};
}

UNIT_TEST(only_a_harmless_request_may_be_sent_again)
{
    assert_true(ask("GET", "keep-alive", "").can_retry);
    assert_false(ask("POST", "keep-alive", "").can_retry);
    assert_false(ask("GET", "keep-alive", "HTTP/1.1 2").can_retry);
}

UNIT_TEST(a_connection_is_kept_only_if_both_ends_keep_it)
{
    assert_true(ask("GET", "keep-alive", OK "Content-Length: 2\r\n\r\nab").can_reuse);
    assert_true(ask("GET", "keep-alive", OK CHUNKED "0\r\n\r\n").can_reuse);
    assert_false(ask("GET", "close", OK "Content-Length: 0\r\n\r\n").can_reuse);
    assert_false(ask("GET", "keep-alive", OK "Content-Length: 2\r\n\r\na").can_reuse);
    assert_false(ask("GET", "keep-alive", OK "\r\nab").can_reuse);
    assert_false(
        ask("GET", "keep-alive", OK "Connection: close\r\n" CHUNKED "0\r\n\r\n").can_reuse);
}

UNIT_TEST(a_client_that_leaves_ends_the_relay)
{
    Scene scene = {.proxy.idle_timeout = SECONDS(30)};
    begin(&scene, GET "\r\n");
    pass(scene.origin, scene.client, OK CHUNKED);
    end(&scene);
    assert_int_equal(scene.code, ERROR_CLOSED);
}

static bool drop_length(HttpHead *response, G_GNUC_UNUSED void *data, G_GNUC_UNUSED GError **error)
{
    response->body_size = HTTP_SIZE_CHUNKED;
    return true;
}

static bool bracket(const char *bytes, size_t size, GString *out, G_GNUC_UNUSED void *data,
                    G_GNUC_UNUSED GError **error)
{
    g_string_append_printf(out, "[%.*s]", (int)size, bytes);
    return true;
}

UNIT_TEST(a_filter_rewrites_the_body)
{
    Scene scene = {.proxy = {drop_length, bracket}};
    begin(&scene, GET "\r\n");
    peer_send(scene.origin, OK "Content-Length: 2\r\n\r\nab");
    peer_expect(scene.client, OK CHUNKED "6\r\n[ab][]\r\n0\r\n\r\n");
    end(&scene);
}

UNIT_TEST(a_response_keeps_its_date_or_gets_one)
{
    Scene scene = {0};
    begin(&scene, GET "\r\n" GET "\r\n");
    peer_expect(scene.origin, GET "\r\n");
    peer_send(scene.origin, OK "Date: Thu, 01 Jan 1970 00:00:00 GMT\r\nContent-Length: 0\r\n\r\n");
    g_autoptr(HttpHead) dated = http_response_read(scene.client, SOON, NULL);
    assert_int_equal(http_header_count(dated, "Date"), 1);
    assert_non_null(strstr(http_header_get(dated, "Date"), "1970"));
    peer_expect(scene.origin, GET "\r\n");
    peer_send(scene.origin, OK "Content-Length: 0\r\n\r\n");
    peer_expect(scene.client, OK "Date: ");
    end(&scene);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(hop_by_hop_headers_go),
        cmocka_unit_test(bodies_flow_both_ways_at_once),
        cmocka_unit_test(a_body_that_ends_by_closing_becomes_chunks),
        cmocka_unit_test(a_slow_client_slows_the_origin),
        cmocka_unit_test(a_requested_upgrade_opens_a_tunnel),
        cmocka_unit_test(an_unrequested_upgrade_opens_none),
        cmocka_unit_test(only_a_harmless_request_may_be_sent_again),
        cmocka_unit_test(a_client_that_leaves_ends_the_relay),
        cmocka_unit_test(a_connection_is_kept_only_if_both_ends_keep_it),
        cmocka_unit_test(a_filter_rewrites_the_body),
        cmocka_unit_test(a_response_keeps_its_date_or_gets_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
