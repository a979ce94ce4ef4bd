/* Server-sent events. End a stream with http_respond_end. */
#pragma once

#include "http/server.h"

#define SSE_KEEP_ALIVE_PERIOD SECONDS(15)
#define SSE_MAX_EVENT_SIZE (4 << 20)

bool sse_is_accepted(const HttpHead *request);
bool sse_start(HttpExchange *exchange, int status, GError **error);
/* `type` and `id` may be NULL. No argument may hold a line break. */
bool sse_send(HttpExchange *exchange, const char *type, const char *id, const char *data,
              GError **error);
bool sse_send_json(HttpExchange *exchange, const char *type, const char *id, const json_t *data,
                   GError **error);
bool sse_keep_alive(HttpExchange *exchange, GError **error);

/* A browser opens only six HTTP/1.1 connections to a server, and WebSockets do not count. So a
 * handshake that offers the subprotocols `events` and `bearer.TOKEN` may stand for a request with
 * those Accept and Authorization headers. sse_start then accepts it, and each event is a message.
 * The first function rewrites such a request, and the second must follow the handler. */
void sse_allow_websocket(HttpExchange *exchange);
void sse_close_websocket(HttpExchange *exchange);
/* For when stream_fd is readable. False if the client has closed its WebSocket. */
bool sse_read_websocket(HttpExchange *exchange);

/* The reading side, for our own streams: a line ends in LF or CRLF, and an id is not carried over.
 * `id` is NULL for an event without one. Returning false stops the parser. */
typedef bool (*SseHandler)(const char *type, const char *id, const char *data, void *context,
                           GError **error);
typedef struct SseParser SseParser;

SseParser *sse_parser_new(SseHandler handle, void *context);
void sse_parser_free(SseParser *parser);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(SseParser, sse_parser_free)
bool sse_parser_feed(SseParser *parser, const char *data, size_t size, GError **error);
