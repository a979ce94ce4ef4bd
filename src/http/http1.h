/* One exchange over HTTP/1.1, at either end of a connection, as a codec of messages. No call
 * blocks: each sets *ret_wait to the poll() events that it needs next, or to 0. */
#pragma once

#include "http/message.h"
#include "http/server.h"

typedef struct {
    Stream *stream;
    HttpMessage *incoming, *outgoing;
    HttpExchange *served; /* NULL at the client's end */
    bool keeps_trailers;  /* of the response; set it before that comes */

    HttpBody response_body;
    GString *partial_head; /* and then the trailers */
    int heads_read;
    bool has_final_head, keeps_alive, is_tunnel;

    GString *staged; /* a head or a chunk; other bytes go straight from the message */
    size_t staged_sent;
    bool has_staged_head, is_chunked, has_staged_end, is_deaf;
} Http1;

/* Reads the body of a request whose head has been read, and writes the response. */
Http1 http1_serve(HttpExchange *exchange, HttpMessage *request, HttpMessage *response);
/* Writes the request and reads the response, whose heads it strips of hop-by-hop headers. After a
 * 101 that was asked for, both bodies go on as the tunnel. */
Http1 http1_ask(Stream *stream, HttpMessage *request, HttpMessage *response);
void http1_clear(Http1 *codec);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Http1, http1_clear)

bool http1_wants_read(const Http1 *codec);
bool http1_read(Http1 *codec, short *ret_wait, GError **error);
bool http1_wants_write(const Http1 *codec);
/* A server that has stopped reading may still answer, so that is no failure. */
bool http1_write(Http1 *codec, short *ret_wait, GError **error);

bool http1_has_sent_all(const Http1 *codec);
/* For the client's end: the connection is fit for another request. */
bool http1_can_reuse(const Http1 *codec);
/* For the client's end: nothing has come back, and to send the request again would be harmless. */
bool http1_can_retry(const Http1 *codec);

/* It has no body, and its method is idempotent. */
bool http_request_is_repeatable(const HttpHead *request);
/* Removes the headers that concern one connection only, and those that Connection names (never
 * Host). Of upgrades, only one to WebSocket is kept. Call this on a request before adding headers
 * of your own, so that the client cannot name those. */
void http_strip_hop_by_hop(HttpHead *head);
