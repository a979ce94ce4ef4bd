/* Pulling from a registry of the OCI distribution protocol.
 *
 * A request goes to the operator's mirror, if there is one, until that fails once; then all go to
 * the registry. One that fails in a passing way is tried again after a pause, and a layer goes on
 * from the byte that it had reached. */
#pragma once

#include "control/builds/blob.h"
#include "model/template/manifest.h"

typedef struct Registry Registry;

/* Waits for `duration`, and fails if the pull is to end. It is called often during a transfer, with
 * a duration of 0. `note` is for the user, and may be NULL. */
typedef bool (*RegistryPause)(int64_t duration, const char *note, void *data, GError **error);

/* Refuses a malformed `registry-mirror`. */
bool registry_check_settings(GError **error);
/* Whether the registry `name` takes its login in `logins`. */
bool registry_check_login(const char *name, const json_t *logins, bool *ret_is_valid,
                          GError **error);

/* `logins` maps registries' names to {username, password}; it may be NULL. Connects to nothing yet.
 */
Registry *registry_new(const char *reference, const json_t *logins, RegistryPause pause, void *data,
                       GError **error);
/* For another thread. It has the token that the first has got. */
Registry *registry_copy(const Registry *registry);
void registry_free(Registry *registry);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Registry, registry_free)

/* Returns the image's configuration. */
json_t *registry_read_image(Registry *registry, ImageManifest *ret, GError **error);
/* As blob_store_passing. */
json_t *registry_pull_layer(Registry *registry, const CacheUser *user, const char *digest,
                            GError **error);
