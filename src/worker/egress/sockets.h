/* The sockets that a gateway cannot make for itself. */
#pragma once

#include "base/error.h"
#include "rpc/gateway_methods.h"

#define GATEWAY_FD_COUNT (GATEWAY_FD_END - GATEWAY_FD_LINK)

typedef struct {
    int fds[GATEWAY_FD_COUNT]; /* in the order that the gateway gets them */
} GatewaySockets;
#define GATEWAY_SOCKETS_INIT {{-1, -1, -1, -1}}

bool gateway_sockets_make(int network_fd, GatewaySockets *sockets, GError **error);
void gateway_sockets_done(GatewaySockets *sockets);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(GatewaySockets, gateway_sockets_done)

/* A new connection to the gateway in that namespace, or -1. It need not be running yet. */
int gateway_sockets_connect(int network_fd, GError **error);
