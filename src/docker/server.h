/* Docker's Engine API on a Unix socket, as a client of the native API. */
#pragma once

#include "docker/call.h"

/* Makes the socket, for this user alone. It replaces only one on which nothing listens. */
int docker_listen(const char *path, GError **error);
/* Takes over the containers that the engine has on the server. `settings` must live as long as the
 * process. */
bool docker_prepare(Client *client, const DockerSettings *settings, GError **error);
/* Then this serves until `listener` is shut down. */
void docker_serve(const DockerSettings *settings, int listener);
