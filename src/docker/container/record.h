/* A container's settings and state, as its sandbox's annotations hold them.
 *
 * A record tells the adapter which directories of this machine to serve and where to listen, and
 * any member of the organization can write annotations. So it is signed with the API key, and a
 * container whose signature does not fit gets neither, and no egress. */
#pragma once

#include "docker/container/container.h"

/* Needs the container's `transition`. */
bool record_save(Client *client, Container *container, GError **error);
/* A sandbox that has no annotations at all is ERROR_NOT_FOUND. */
Container *record_load(Client *client, const DockerSettings *settings, const char *sandbox_id,
                       GError **error);
