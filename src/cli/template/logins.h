/* Registry credentials. The server gets only those for the registries that a build names. */
#pragma once

#include "base/json.h"

/* --username, --password-stdin and --registry. */
extern const GOptionEntry login_options[];

/* A request's `registry_credentials`: from the options, and from what `docker login` or
 * `podman login` has saved. `images` are references; those that are none are passed over. */
json_t *logins_for(const GPtrArray *images, GError **error);
