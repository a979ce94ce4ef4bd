/* The other end of a connection, for tests. */
#pragma once

#include "unit.h"

#include "http/server.h"

#define SOON deadline_in(SECONDS(30))

void peer_pair(Stream **ret_one, Stream **ret_other);
void peer_send(Stream *stream, const char *text);
/* Reads as many bytes as `text` has, and compares. A Date that it does not have is skipped. */
void peer_expect(Stream *stream, const char *text);
void peer_expect_end(Stream *stream);

/* A server on a thread of its own, with one connection. */
typedef struct {
    HttpServer server;
    Stream *client;
    Stream *served;
    GThread *thread;
} Peer;

Peer *peer_serve(HttpServer server);
/* Closes the client's end and waits for the server. */
void peer_free(Peer *peer);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Peer, peer_free)
