/* Docker's volumes are the organization's native ones, under the same names. */
#pragma once

#include "docker/call.h"

/* The native volume of that name, which is made if there is none. With a NULL name it makes an
 * anonymous one. `labels` and `ret_is_new` may be NULL. */
json_t *docker_volume_ensure(const DockerCall *call, const char *name, const json_t *labels,
                             bool *ret_is_new, GError **error);
bool docker_volume_remove(Client *client, const char *name, GError **error);
/* Refuses a driver other than `local`, and any options. Both may be NULL. */
bool docker_volume_check_driver(const char *driver, const json_t *options, GError **error);

extern const DockerRoute docker_volume_routes[];
