/* What the Engine says of itself. */
#pragma once

#include "docker/call.h"

#define DOCKER_API_VERSION "1.47"
/* The release of Docker that has that API. Clients decide by it what they may ask for. */
#define DOCKER_ENGINE_VERSION "27.5.1"

extern const DockerRoute docker_system_routes[];
