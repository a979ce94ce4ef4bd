/* Docker's networks are the native ones that this adapter has made. It sees no others: through a
 * peer with a wider policy, a container could reach what the adapter's options forbid.
 *
 * `bridge` and `none` exist only here. Neither joins containers, and `none` has no egress. */
#pragma once

#include "docker/call.h"

bool docker_network_is_built_in(const char *name);
/* The built-in ones too, in the native form. */
json_t *docker_network_list(const DockerCall *call, GError **error);
/* By name, id or the start of an id. */
json_t *docker_network_find(const DockerCall *call, const char *text, GError **error);

/* What a container's state keeps of its place on `network`, from a client's `EndpointSettings`,
 * which may be NULL. Besides Docker's members it has `Internal`. */
json_t *endpoint_new(const json_t *network, const json_t *settings, GError **error);
/* True if none of these networks has a way out. */
bool endpoints_are_closed(const json_t *endpoints);
