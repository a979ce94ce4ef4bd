/* What has happened through this adapter, for `docker events`. */
#pragma once

#include "docker/call.h"

/* `type` is container, image, network or volume. Takes `attributes`, an object of strings; it may
 * be NULL. */
void docker_event(const char *type, const char *action, const char *id, json_t *attributes);

extern const DockerRoute docker_event_routes[];
