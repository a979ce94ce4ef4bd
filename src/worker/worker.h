/* The worker process. The state directory must be open. */
#pragma once

#include "base/error.h"

#include <sys/types.h>

/* All of `space init`. */
bool worker_init(bool refreshes, GError **error);
/* Sets up what is missing, adopts the sandboxes, and serves RPC on a socket that only `api_uid` may
 * use. SIGTERM and SIGPWR must be blocked. It returns on either, leaving the sandboxes running,
 * unless it was SIGPWR or the host is shutting down: then it suspends them. `link_socket` is NULL
 * on one host; in a cluster the sandboxes are left paused. */
bool worker_run(const char *socket_path, uid_t api_uid, const char *dialer_socket,
                const char *link_socket, GError **error);
/* Ends every jailed process and unmounts the pool. */
bool worker_tear_down(GError **error);
