/* Docker's Engine API on a Unix socket, as a client of the native API. */
#pragma once

#include "docker/call.h"

/* Makes the socket, for this user alone. It replaces only one on which nothing listens. */
int docker_listen(const char *path, GError **error);
/* Serves until `listener` is shut down. `settings` must live as long as the process. */
bool docker_serve(Client *client, const DockerSettings *settings, int listener, GError **error);
