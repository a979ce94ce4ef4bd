#pragma once

#include "agent/connection.h"

#include <sys/socket.h>

void serve_dial(Connection *connection, Frame *request);

/* A connected TCP socket, or -1. */
int dial_address(const void *address, socklen_t size);
/* Sends the reply that has been begun, and then copies between the host and `fd` to the end. */
void dial_join(Connection *connection, int fd);
