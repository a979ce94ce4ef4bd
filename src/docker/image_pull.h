/* Pulling and loading images, and logging in to registries. Only the server connects to those. */
#pragma once

#include "docker/call.h"

extern const DockerRoute docker_pull_routes[];

/* Pulls `image` and gives it that name. `logins` are a build's `registry_credentials`. With
 * `shows_progress` it writes Docker's status lines to the call's stream. */
bool image_pull(DockerCall *call, const char *image, json_t *logins, bool shows_progress,
                GError **error);
/* Refuses a parameter `platform` that is not ours. */
bool image_check_platform(const DockerCall *call, GError **error);
