/* Joins each connection to a local listener to a TCP port of a sandbox. */
#pragma once

#include "client/client.h"

typedef struct PortForward PortForward;

/* Takes `listener`. `report` may be NULL; it is told why a connection could not be carried. */
PortForward *port_forward_start(const Client *client, const char *sandbox_id, int port,
                                int listener, void (*report)(const GError *error), GError **error);
/* Closes the listener, and frees it. Connections that are open go on until they end. */
void port_forward_stop(PortForward *forward);

/* Listens at the IP address `host`. If *port is 0 it gets the one that was chosen. */
int port_forward_listen(const char *host, int *port, GError **error);
