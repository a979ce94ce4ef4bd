/* WebSocket messages, over a borrowed stream. One thread may receive while others send. Pings are
 * answered while receiving. */
#pragma once

#include "http/server.h"

#define WEBSOCKET_MAX_MESSAGE_SIZE (4 << 20)

enum {
    WEBSOCKET_NORMAL = 1000,
    WEBSOCKET_POLICY_VIOLATION = 1008,
    WEBSOCKET_INTERNAL_ERROR = 1011,
};

typedef enum {
    WEBSOCKET_TEXT = 1,
    WEBSOCKET_BINARY = 2,
    WEBSOCKET_PING = 9, /* for sending only */
} WebSocketKind;

typedef struct WebSocket WebSocket;

bool websocket_is_requested(const HttpHead *request);
/* The subprotocols that the client offers. */
char **websocket_protocols(const HttpHead *request);
/* Answers 101, naming `protocol` unless it is NULL. A bad handshake is ERROR_INVALID, and is left
 * for the caller to answer. Free the result before the handler returns. */
WebSocket *websocket_accept(HttpExchange *exchange, const char *protocol, GError **error);
/* Completes `request` to a handshake and sends it. If the server answers with anything but 101,
 * and `ret_refusal` is not NULL, that gets the head; its body is still in the stream. */
WebSocket *websocket_connect(Stream *stream, HttpHead *request, Deadline deadline,
                             HttpHead **ret_refusal, GError **error);
void websocket_free(WebSocket *socket);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(WebSocket, websocket_free)

/* The next message, with a NUL after it. The peer's close is ERROR_CLOSED. After ERROR_TIMEOUT
 * nothing is lost, so a deadline of 0 polls. `ret_kind` may be NULL. */
GBytes *websocket_receive(WebSocket *socket, WebSocketKind *ret_kind, Deadline deadline,
                          GError **error);
/* True if there is input that poll() on the descriptor does not show. */
bool websocket_has_pending(const WebSocket *socket);
/* The code of the peer's close frame; 1006 if none came, or one above 1011, which wslay rejects. */
int websocket_close_code(WebSocket *socket);

bool websocket_send(WebSocket *socket, WebSocketKind kind, const void *data, size_t size,
                    Deadline deadline, GError **error);
bool websocket_send_json(WebSocket *socket, const json_t *message, Deadline deadline,
                         GError **error);
/* Sends a close frame, if it can within a few seconds. */
void websocket_close(WebSocket *socket, int code);
