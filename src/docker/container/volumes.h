/* The volumes behind a container's mounts (see mounts.h). */
#pragma once

#include "docker/call.h"
#include "docker/image.h"

/* Makes those that are missing, and gives an empty one the files that the image has there. */
bool container_volumes_make(const DockerCall *call, json_t *mounts, const DockerImage *image,
                            GError **error);
/* Those that no other container uses. */
void container_volumes_remove_anonymous(Client *client, const json_t *mounts);
