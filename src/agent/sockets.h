/* Sockets of the guest that the host uses: connections to any host, and listeners. */
#pragma once

#include "agent/connection.h"

void serve_connect(Connection *connection, Frame *request);
void serve_listen(Connection *connection, Frame *request);
void serve_accept(Connection *connection, Frame *request);
