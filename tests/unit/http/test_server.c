#include "peer.h"

#include "http/client.h"
#include "http/inflate.h"
#include "http/sse.h"

#include <netinet/in.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define OK "HTTP/1.1 200 OK\r\n"

static void echo(HttpExchange *exchange, G_GNUC_UNUSED void *data)
{
    g_autoptr(GBytes) body = http_read_all(exchange, 8, NULL);
    if (body)
        http_respond(exchange, 200, NULL, g_bytes_get_data(body, NULL), g_bytes_get_size(body));
    else
        http_respond(exchange, 413, NULL, NULL, 0);
}

static void send_event(HttpExchange *exchange, G_GNUC_UNUSED void *data)
{
    if (sse_start(exchange, 200, NULL) && sse_send(exchange, "e", "1", "x", NULL) &&
        !g_str_equal(exchange->request->target, "/cut"))
        http_respond_end(exchange, NULL);
}

UNIT_TEST(pipelined_requests_are_answered_in_order)
{
    g_autoptr(Peer) peer = peer_serve((HttpServer){echo});
    peer_send(peer->client,
              "PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\nab\r\n"
              "HEAD / HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\n\r\nc"
              "PUT / HTTP/1.1\r\nHost: a\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\n"
              "1\r\nd\r\n0\r\n\r\n");
    peer_expect(peer->client, OK "Content-Length: 2\r\n\r\nab" OK "Content-Length: 1\r\n\r\n" OK
                                 "Connection: close\r\nContent-Length: 1\r\n\r\nd");
    peer_expect_end(peer->client);
}

UNIT_TEST(only_a_body_that_fits_is_invited)
{
    g_autoptr(Peer) peer = peer_serve((HttpServer){echo});
    peer_send(peer->client,
              "PUT / HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: 1\r\n\r\n");
    peer_expect(peer->client, "HTTP/1.1 100 Continue\r\n\r\n");
    peer_send(peer->client, "a");
    peer_expect(peer->client, OK "Content-Length: 1\r\n\r\na");
    peer_send(peer->client,
              "PUT / HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: 9\r\n\r\n");
    peer_expect(peer->client, "HTTP/1.1 413 Content Too Large\r\nConnection: close\r\n");
}

static char *read_events(const char *request, GError **error)
{
    g_autoptr(Peer) peer = peer_serve((HttpServer){send_event});
    peer_send(peer->client, request);
    g_autoptr(HttpHead) response = http_response_read(peer->client, SOON, NULL);
    HttpBody body = http_body_of_response(peer->client, response, "GET");
    GBytes *bytes = http_body_read_all(&body, 100, SOON, error);
    return bytes ? g_bytes_unref_to_data(bytes, &(size_t){0}) : NULL;
}

UNIT_TEST(streams_reach_old_and_new_clients_and_a_cut_one_shows)
{
    g_autofree char *chunked = read_events("GET / HTTP/1.1\r\nHost: a\r\n\r\n", NULL);
    g_autofree char *until_close = read_events("GET / HTTP/1.0\r\n\r\n", NULL);
    assert_string_equal(chunked, "event: e\nid: 1\ndata: x\n\n");
    assert_string_equal(until_close, chunked);
    g_autoptr(GError) error = NULL;
    assert_null(read_events("GET /cut HTTP/1.1\r\nHost: a\r\n\r\n", &error));
    assert_int_equal(error_code(error), ERROR_CLOSED);
}

UNIT_TEST(bad_heads_are_refused_without_waiting)
{
    g_autofree char *endless = g_strnfill(HTTP_MAX_HEAD_SIZE, 'a');
    g_autofree char *long_target = g_strconcat("GET /", endless, NULL);
    g_autofree char *long_header = g_strconcat("GET / HTTP/1.1\r\nX: ", endless, NULL);
    const char *cases[][2] = {
        {long_target, "HTTP/1.1 414"},
        {long_header, "HTTP/1.1 431"},
        {"GET / HTTP/1.1\nHost: a\n\n", "HTTP/1.1 400"},
        {"\x16\x03\x01", "HTTP/1.1 400"},
        {endless, "HTTP/1.1 431"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(Peer) peer = peer_serve((HttpServer){echo});
        peer_send(peer->client, cases[i][0]);
        peer_expect(peer->client, cases[i][1]);
    }
}

UNIT_TEST(a_stalled_head_is_dropped)
{
    g_autoptr(Peer) peer = peer_serve((HttpServer){echo, .request_timeout = MILLISECONDS(200)});
    stream_write(peer->client, "GET", 3, SOON, NULL);
    peer_expect_end(peer->client);
}

/* On TLS, that sends the closing alert. */
UNIT_TEST(the_server_ends_an_idle_connection_in_good_order)
{
    g_autoptr(Stream) client = NULL;
    g_autoptr(Stream) served = NULL;
    peer_pair(&client, &served);
    http_serve_stream(&(HttpServer){echo, .request_timeout = MILLISECONDS(1)}, served);
    peer_expect_end(client);
}

#define BULK_SIZE ((size_t)8 << 20)

static void send_bulk(HttpExchange *exchange, void *is_patient)
{
    g_autofree char *bulk = g_malloc0(BULK_SIZE);
    exchange->is_patient = *(bool *)is_patient;
    http_respond(exchange, 200, NULL, bulk, BULK_SIZE);
}

UNIT_TEST(only_a_patient_response_waits_for_a_stalled_reader)
{
    for (int i = 0; i < 2; i++) {
        bool is_patient = i;
        g_autoptr(Peer) peer = peer_serve(
            (HttpServer){send_bulk, .data = &is_patient, .idle_timeout = MILLISECONDS(10)});
        peer_send(peer->client, "GET / HTTP/1.0\r\n\r\n");
        g_autoptr(HttpHead) response = http_response_read(peer->client, SOON, NULL);
        deadline_wait_fd(is_patient ? deadline_in(MILLISECONDS(300)) : SOON,
                         stream_fd(peer->client), POLLRDHUP);
        HttpBody body = http_body_of_response(peer->client, response, "GET");
        g_autoptr(GBytes) bytes = http_body_read_all(&body, BULK_SIZE, SOON, NULL);
        assert_int_equal(bytes != NULL, is_patient);
    }
}

static void await_departure(HttpExchange *exchange, void *ret_is_gone)
{
    deadline_wait_fd(SOON, stream_fd(exchange->stream), POLLRDHUP);
    *(bool *)ret_is_gone = http_client_is_gone(exchange);
}

UNIT_TEST(a_handler_sees_its_client_leave)
{
    bool is_gone = false;
    Peer *peer = peer_serve((HttpServer){await_departure, .data = &is_gone});
    peer_send(peer->client, "GET / HTTP/1.1\r\nHost: a\r\n\r\n");
    peer_free(peer);
    assert_true(is_gone);
}

static void *serve_one_at_a_time(void *listener)
{
    static HttpServer server = {echo, .max_connections = 1};
    http_serve(&server, stream_fd(listener));
    return NULL;
}

UNIT_TEST(connections_are_capped)
{
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    g_autoptr(Stream) listener = stream_new(fd);
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    assert_false(bind(fd, (struct sockaddr *)&address, size) || listen(fd, 8) ||
                 getsockname(fd, (struct sockaddr *)&address, &size));
    GThread *thread = g_thread_new("server", serve_one_at_a_time, listener);
    g_autofree char *url = g_strdup_printf("http://127.0.0.1:%d", ntohs(address.sin_port));

    g_autoptr(Stream) first = http_connect(url, SOON, NULL);
    g_autoptr(HttpHead) request = http_request_for_url("PUT", url, NULL);
    g_autoptr(HttpHead) response = http_call(first, request, "abc", 3, SOON, NULL);
    assert_int_equal(response->body_size, 3);
    g_autoptr(Stream) second = http_connect(url, SOON, NULL);
    peer_expect(second, "HTTP/1.1 503");
    stream_abort(listener);
    g_thread_join(thread);
}

UNIT_TEST(a_response_is_dated)
{
    char text[HTTP_DATE_SIZE];
    http_date_format(0, text);
    assert_string_equal(text, "Thu, 01 Jan 1970 00:00:00 GMT");
    http_date_format(1709251199, text);
    assert_string_equal(text, "Thu, 29 Feb 2024 23:59:59 GMT");
    http_date_format(2208906123, text);
    assert_string_equal(text, "Sat, 31 Dec 2039 01:02:03 GMT");

    int64_t before = clock_now() / SECONDS(1);
    g_autoptr(Peer) peer = peer_serve((HttpServer){echo});
    peer_send(peer->client, "GET / HTTP/1.0\r\n\r\n");
    g_autoptr(HttpHead) response = http_response_read(peer->client, SOON, NULL);
    struct tm date = {0};
    assert_non_null(strptime(http_header_get(response, "Date"), "%a, %d %b %Y %T GMT", &date));
    assert_in_range(timegm(&date), before, clock_now() / SECONDS(1));
}

static void answer_as_asked(HttpExchange *exchange, G_GNUC_UNUSED void *data)
{
    int status = (int)strtol(exchange->request->target + 1, NULL, 10);
    if (status == 101)
        http_respond_upgrade(exchange, "x", NULL);
    else
        http_respond(exchange, status, NULL, NULL, 0);
}

UNIT_TEST(a_status_brings_the_headers_that_it_needs)
{
    g_autoptr(Peer) peer = peer_serve((HttpServer){answer_as_asked});
    peer_send(peer->client, "GET /304 HTTP/1.1\r\nHost: a\r\n\r\n"
                            "GET /401 HTTP/1.1\r\nHost: a\r\n\r\n"
                            "GET /101 HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\n\r\n");
    peer_expect(peer->client,
                "HTTP/1.1 304 Not Modified\r\n\r\n"
                "HTTP/1.1 401 Unauthorized\r\nWWW-Authenticate: Bearer\r\nContent-Length: 0\r\n\r\n"
                "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 101");
}

UNIT_TEST(a_body_that_is_encoded_twice_is_refused)
{
    g_autoptr(HttpHead) request = http_request_new("PUT", "/");
    HttpExchange exchange = {request};
    http_header_add(request, "Content-Encoding", "gzip");
    g_autoptr(Inflater) once = inflater_new(&exchange, NULL);
    assert_non_null(once);
    http_header_add(request, "Content-Encoding", "gzip");
    assert_null(inflater_new(&exchange, NULL));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pipelined_requests_are_answered_in_order),
        cmocka_unit_test(only_a_body_that_fits_is_invited),
        cmocka_unit_test(streams_reach_old_and_new_clients_and_a_cut_one_shows),
        cmocka_unit_test(bad_heads_are_refused_without_waiting),
        cmocka_unit_test(a_stalled_head_is_dropped),
        cmocka_unit_test(the_server_ends_an_idle_connection_in_good_order),
        cmocka_unit_test(only_a_patient_response_waits_for_a_stalled_reader),
        cmocka_unit_test(a_handler_sees_its_client_leave),
        cmocka_unit_test(connections_are_capped),
        cmocka_unit_test(a_response_is_dated),
        cmocka_unit_test(a_status_brings_the_headers_that_it_needs),
        cmocka_unit_test(a_body_that_is_encoded_twice_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
