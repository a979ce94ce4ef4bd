#include "peer.h"

#include "http/websocket.h"

static void echo(HttpExchange *exchange, G_GNUC_UNUSED void *data)
{
    g_autoptr(WebSocket) socket = websocket_accept(exchange, NULL, NULL);
    WebSocketKind kind = 0;
    for (GBytes *message; socket && (message = websocket_receive(socket, &kind, SOON, NULL));) {
        websocket_send(socket, kind, g_bytes_get_data(message, NULL), g_bytes_get_size(message),
                       SOON, NULL);
        g_bytes_unref(message);
    }
}

static WebSocket *connect_to(const Peer *peer)
{
    g_autoptr(HttpHead) request = http_request_new("GET", "/");
    http_header_add(request, "Host", "a");
    WebSocket *socket = websocket_connect(peer->client, request, SOON, NULL, NULL);
    assert_non_null(socket);
    return socket;
}

UNIT_TEST(the_handshake_is_that_of_rfc_6455)
{
    g_autoptr(Peer) peer = peer_serve((HttpServer){echo});
    peer_send(peer->client, "GET / HTTP/1.1\r\nHost: a\r\nConnection: keep-alive, Upgrade\r\n"
                            "Upgrade: WebSocket\r\nSec-WebSocket-Version: 13\r\n"
                            "Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n\r\n");
    g_autoptr(HttpHead) response = http_response_read(peer->client, SOON, NULL);
    assert_string_equal(http_header_get(response, "Sec-WebSocket-Accept"),
                        "s3pPLMBiTxaQ9kYGzzhZRbK+xOo=");
    peer_send(peer->client, "\x89\x81\x01\x01\x01\x01"
                            "c");
    peer_expect(peer->client, "\x8a\x01"
                              "b");
}

UNIT_TEST(messages_come_back_whole)
{
    g_autoptr(Peer) peer = peer_serve((HttpServer){echo});
    g_autoptr(WebSocket) socket = connect_to(peer);
    g_autofree char *text = g_strnfill(WEBSOCKET_MAX_MESSAGE_SIZE, 'x');
    const size_t sizes[] = {0, 125, 126, 65536, WEBSOCKET_MAX_MESSAGE_SIZE};
    for (size_t i = 0; i < G_N_ELEMENTS(sizes); i++) {
        assert_null(websocket_receive(socket, NULL, 0, NULL));
        assert_true(websocket_send(socket, WEBSOCKET_BINARY, text, sizes[i], SOON, NULL));
        WebSocketKind kind = 0;
        g_autoptr(GBytes) message = websocket_receive(socket, &kind, SOON, NULL);
        assert_int_equal(kind, WEBSOCKET_BINARY);
        assert_string_equal(g_bytes_get_data(message, NULL),
                            text + WEBSOCKET_MAX_MESSAGE_SIZE - sizes[i]);
    }
    websocket_close(socket, WEBSOCKET_POLICY_VIOLATION);
    assert_null(websocket_receive(socket, NULL, SOON, NULL));
    assert_int_equal(websocket_close_code(socket), WEBSOCKET_POLICY_VIOLATION);
}

UNIT_TEST(bad_text_and_an_oversized_message_close_it)
{
    g_autofree char *bytes = g_strnfill(WEBSOCKET_MAX_MESSAGE_SIZE + 1, '\xff');
    const size_t cases[][2] = {{1, 1007}, {WEBSOCKET_MAX_MESSAGE_SIZE + 1, 1009}};
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(Peer) peer = peer_serve((HttpServer){echo});
        g_autoptr(WebSocket) socket = connect_to(peer);
        websocket_send(socket, WEBSOCKET_TEXT, bytes, cases[i][0], SOON, NULL);
        assert_null(websocket_receive(socket, NULL, SOON, NULL));
        assert_int_equal(websocket_close_code(socket), cases[i][1]);
    }
}

static void choose_chat(HttpExchange *exchange, G_GNUC_UNUSED void *data)
{
    websocket_free(websocket_accept(exchange, "chat", NULL));
}

UNIT_TEST(a_client_takes_only_a_subprotocol_that_it_offered)
{
    const char *offers[] = {"other", "other, chat"};
    for (int i = 0; i < 2; i++) {
        g_autoptr(Peer) peer = peer_serve((HttpServer){choose_chat});
        g_autoptr(HttpHead) request = http_request_new("GET", "/");
        http_header_add(request, "Host", "a");
        http_header_add(request, "Sec-WebSocket-Protocol", offers[i]);
        g_autoptr(WebSocket) socket = websocket_connect(peer->client, request, SOON, NULL, NULL);
        assert_int_equal(socket != NULL, i);
    }
}

static void *send_bulk(void *socket)
{
    g_autofree char *bulk = g_malloc0(WEBSOCKET_MAX_MESSAGE_SIZE);
    websocket_send(socket, WEBSOCKET_BINARY, bulk, WEBSOCKET_MAX_MESSAGE_SIZE, SOON, NULL);
    return NULL;
}

static void receive_while_sending(HttpExchange *exchange, void *received)
{
    g_autoptr(WebSocket) socket = websocket_accept(exchange, NULL, NULL);
    GThread *sender = g_thread_new("sender", send_bulk, socket);
    g_async_queue_push(received, websocket_receive(socket, NULL, SOON, NULL));
    g_thread_join(sender);
}

UNIT_TEST(a_ping_during_a_stalled_send_is_answered_after_it)
{
    g_autoptr(GAsyncQueue) received = g_async_queue_new();
    g_autoptr(Peer) peer = peer_serve((HttpServer){receive_while_sending, .data = received});
    g_autoptr(WebSocket) socket = connect_to(peer);
    peer_expect(peer->client, "\x82\x7f");
    assert_true(websocket_send(socket, WEBSOCKET_PING, "p", 1, SOON, NULL));
    assert_true(websocket_send(socket, WEBSOCKET_TEXT, "t", 1, SOON, NULL));
    g_bytes_unref(g_async_queue_pop(received));
    size_t size = sizeof(uint64_t) + WEBSOCKET_MAX_MESSAGE_SIZE;
    g_autofree char *rest = g_malloc(size);
    assert_true(stream_read_exact(peer->client, rest, size, SOON, NULL));
    peer_expect(peer->client, "\x8a\x01p");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_handshake_is_that_of_rfc_6455),
        cmocka_unit_test(messages_come_back_whole),
        cmocka_unit_test(bad_text_and_an_oversized_message_close_it),
        cmocka_unit_test(a_client_takes_only_a_subprotocol_that_it_offered),
        cmocka_unit_test(a_ping_during_a_stalled_send_is_answered_after_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
