/* A session's WebSocket. */
#pragma once

#include "client/client.h"
#include "http/websocket.h"

typedef struct {
    Stream *stream;
    WebSocket *socket;
} AttachSocket;

void attach_socket_done(AttachSocket *attached);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(AttachSocket, attach_socket_done)

/* `query` is NULL or starts with "?". */
bool attach_socket_open(const Client *client, const char *session_id, const char *token,
                        const char *query, AttachSocket *ret, GError **error);
/* The same for any route, with its query. A NULL `token` stands for the API key. */
bool attach_socket_open_route(const Client *client, const char *route, const char *token,
                              AttachSocket *ret, GError **error);
