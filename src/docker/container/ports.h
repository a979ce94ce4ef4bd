/* Published ports. The adapter listens on this machine, and carries each connection to the guest.
 * A *port map* is Docker's: {"80/tcp": [{"HostIp", "HostPort"}]}, with null for a port that is only
 * exposed. */
#pragma once

#include "docker/container/spec.h"

/* The map that the spec asks for. A `HostPort` in it may be empty, or a range. */
json_t *ports_wanted(const ContainerSpec *spec, GError **error);
/* Adds a PortForward to `forwards` for each binding, and returns the map as it has come to be. */
json_t *ports_publish(const Client *client, const char *sandbox_id, const json_t *wanted,
                      GPtrArray *forwards, GError **error);
/* As a listing of containers has them. */
json_t *ports_summarize(const json_t *map);
