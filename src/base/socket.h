/* Making sockets. All are close-on-exec and non-blocking; failure is -1. */
#pragma once

#include "base/stream.h"

#include <sys/socket.h>

/* Paths may be longer than sun_path. Listening replaces an old socket file. */
int socket_listen_unix(const char *path, mode_t mode, GError **error);
/* Follows no link in the last component. Nobody listening is ERROR_UNAVAILABLE. */
int socket_connect_unix(const char *path, GError **error);

/* `address` is "HOST:PORT", with an IPv6 address in brackets. Port 0 picks a free one. */
int socket_listen_tcp(const char *address, GError **error);
/* The same without listening, to see whether that could work. */
int socket_bind_tcp(const char *address, bool takes_any_port, GError **error);
/* The host of an address in that form, or NULL. */
char *socket_address_split(const char *address, int *ret_port);
/* In that form: where this host reaches a TCP listener. */
char *socket_local_address(int listener);

/* Connects `fd`, a non-blocking TCP socket, and turns Nagle's algorithm off. */
bool socket_connect(int fd, const struct sockaddr *address, socklen_t size, Deadline deadline,
                    GError **error);
/* Tries each of the host's addresses in turn, for at most `try_timeout` each. */
int socket_connect_host(const char *host, int port, Deadline deadline, int64_t try_timeout,
                        GError **error);

/* Probes a TCP peer that has been silent for `idle_seconds`, and then once in each period. */
void socket_keep_alive(int fd, int idle_seconds, int period_seconds);

/* Waits for the next connection, riding out passing faults such as a full descriptor table.
 * Returns -1 once the listener has been shut down. */
int socket_accept(int listener);
/* From now on calls `serve` on a thread for each connection, until the listener is shut down. */
typedef void (*ConnectionHandler)(Stream *connection, void *data);
bool socket_serve(int listener, ConnectionHandler serve, void *data, GError **error);

#define SOCKET_MAX_FDS 2
/* Sends `text` in one piece over a Unix socket, with descriptors that it borrows. */
bool socket_send_packet(int socket, const char *text, const int *fds, size_t fd_count,
                        Deadline deadline, GError **error);
/* Reads `size` bytes that have arrived. Descriptors that came with them are the caller's, even
 * after a failure, and the rest of `ret_fds` is left alone. */
bool socket_receive_packet(int socket, void *buffer, size_t size, int *ret_fds, size_t fd_count);
/* Pass a descriptor over a Unix socket, on one byte of its own: a space. */
bool socket_send_fd(int socket, int fd, Deadline deadline, GError **error);
int socket_receive_fd(int socket, Deadline deadline, GError **error);
