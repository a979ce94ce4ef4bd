#include "peer.h"

#include <string.h>
#include <sys/socket.h>

void peer_pair(Stream **ret_one, Stream **ret_other)
{
    int fds[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, fds), 0);
    *ret_one = stream_new(fds[0]);
    *ret_other = stream_new(fds[1]);
}

void peer_send(Stream *stream, const char *text)
{
    assert_true(stream_write(stream, text, strlen(text), SOON, NULL));
}

void peer_expect(Stream *stream, const char *text)
{
    g_autofree char *received = g_malloc0(strlen(text) + 1);
    for (size_t i = 0; text[i] && stream_read_exact(stream, &received[i], 1, SOON, NULL); i++) {
        if (i > 0 && received[i - 1] == '\n' && received[i] == 'D' && text[i] != 'D') {
            char rest[sizeof "ate: \r\n" - 1 + HTTP_DATE_SIZE - 1];
            assert_true(stream_read_exact(stream, rest, sizeof rest, SOON, NULL));
            assert_memory_equal(rest, "ate: ", strlen("ate: "));
            stream_read_exact(stream, &received[i], 1, SOON, NULL);
        }
    }
    assert_string_equal(received, text);
}

void peer_expect_end(Stream *stream)
{
    char byte = 0;
    assert_int_equal(stream_read(stream, &byte, 1, SOON, NULL), 0);
}

static void *serve(void *data)
{
    const Peer *peer = data;
    http_serve_stream(&peer->server, peer->served);
    stream_abort(peer->served);
    return NULL;
}

Peer *peer_serve(HttpServer server)
{
    Peer *peer = g_new0(Peer, 1);
    peer->server = server;
    peer_pair(&peer->client, &peer->served);
    peer->thread = g_thread_new("server", serve, peer);
    return peer;
}

void peer_free(Peer *peer)
{
    stream_free(peer->client);
    g_thread_join(peer->thread);
    stream_free(peer->served);
    g_free(peer);
}
