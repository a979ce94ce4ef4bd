/* Listing, inspecting, naming and removing images. */
#pragma once

#include "docker/call.h"

extern const DockerRoute docker_image_routes[];
