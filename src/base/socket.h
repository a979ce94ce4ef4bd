/* Making sockets. All are close-on-exec and non-blocking; failure is -1. */
#pragma once

#include "base/clock.h"
#include "base/error.h"

#include <sys/socket.h>

/* Paths may be longer than sun_path. Listening replaces an old socket file. */
int socket_listen_unix(const char *path, mode_t mode, GError **error);
/* Follows no link in the last component. Nobody listening is ERROR_UNAVAILABLE. */
int socket_connect_unix(const char *path, GError **error);

/* Connects `fd`, a non-blocking TCP socket, and turns Nagle's algorithm off. */
bool socket_connect(int fd, const struct sockaddr *address, socklen_t size, Deadline deadline,
                    GError **error);

/* Waits for the next connection, riding out passing faults such as a full descriptor table.
 * Returns -1 once the listener has been shut down. */
int socket_accept(int listener);
