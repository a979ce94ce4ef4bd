/* HTTP/2 at either end of a connection, as a codec of messages, on nghttp2. No call blocks.
 *
 * A peer gets window for a stream only as its bytes are taken from the incoming message, and for
 * the connection at once. So a stream that stalls holds back its sender and no other stream.
 *
 * A stream that the peer resets leaves a failure with the detail `reset` in its incoming message.
 * Such a failure in an outgoing message resets that stream with the same code. */
#pragma once

#include "http/message.h"

#define HTTP2_MAX_STREAMS 128

typedef struct Http2 Http2;

/* Its owner sets the first two. It must not move until it is detached. */
typedef struct {
    HttpMessage *incoming, *outgoing;
    bool has_sent_all;
    bool is_closed;
    bool has_heard;   /* some head has come */
    bool is_refused;  /* the server says that it has done nothing for the request */
    bool needs_http1; /* and that it wants it over HTTP/1.1 */

    Http2 *connection; /* NULL unless it is attached */
    int32_t id;
    int interim_count;
    bool has_sent_head, is_deferred, is_reset, was_reset_by_peer;
    size_t uncredited; /* bytes that came, and for which the peer has got no new window */
    size_t window, passed_since_growth;
    GList link;
} Http2Stream;

typedef struct {
    /* Takes `request`, which is NULL with `fault` if it is malformed. NULL refuses the stream. */
    Http2Stream *(*accept)(HttpHead *request, const GError *fault, void *data);
    /* Is told of a breach of the protocol that has cost the client a stream or the connection. */
    void (*on_fault)(const char *message, void *data);
    void *data;
} Http2Server;

Http2 *http2_serve(Stream *stream, Http2Server server);
Http2 *http2_connect(Stream *stream, bool is_tls);
/* Every stream must have been detached. */
void http2_free(Http2 *connection);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Http2, http2_free)

/* How many requests a client may have open at once; 0 once the connection is going away. */
size_t http2_capacity(Http2 *connection);
/* Sends the stream's outgoing message, which has its head. */
void http2_ask(Http2 *connection, Http2Stream *stream);
/* Resets it if it is still open. */
void http2_detach(Http2Stream *stream);
/* Lets the streams that are open finish, and takes no more. */
void http2_go_away(Http2 *connection);

/* These two set *ret_wait as a Stream does. A failure ends the connection and fails every stream.
 */
bool http2_read(Http2 *connection, short *ret_wait);
bool http2_write(Http2 *connection, short *ret_wait);
/* Makes frames of what the streams hold. Returns true if http2_write should follow. */
bool http2_prepare(Http2 *connection);
/* It has failed, or has gone away and has nothing left to do. */
bool http2_is_over(Http2 *connection);
