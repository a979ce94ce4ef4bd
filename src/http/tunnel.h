/* A TCP connection carried in binary WebSocket messages.
 *
 * An empty message from the client is its half-close. The server's end of the data closes the
 * WebSocket, and with it the tunnel, unless the client has asked for half-closes too. */
#pragma once

#include "http/websocket.h"

typedef enum {
    TUNNEL_CLIENT,
    TUNNEL_SERVER,
    TUNNEL_SERVER_WITH_HALF_CLOSE,
} TunnelEnd;

/* Returns when the tunnel has ended, with `plain` shut down. */
bool tunnel_run(WebSocket *socket, Stream *plain, TunnelEnd end, GError **error);
