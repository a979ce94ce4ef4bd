/* Docker's classic builder. */
#pragma once

#include "docker/call.h"

extern const DockerRoute docker_build_routes[];
