/* Pulling from a registry of the OCI distribution protocol. */
#pragma once

#include "control/builds/blob.h"
#include "model/template/manifest.h"

typedef struct Registry Registry;

/* Called often during a transfer, which fails if it does. */
typedef bool (*RegistryCheck)(void *data, GError **error);

/* `logins` maps registries' names to {username, password}; it may be NULL, and must outlive the
 * result. Connects to nothing yet. */
Registry *registry_new(const char *reference, const json_t *logins, RegistryCheck check, void *data,
                       GError **error);
void registry_free(Registry *registry);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Registry, registry_free)

/* Returns the image's configuration. */
json_t *registry_read_image(Registry *registry, ImageManifest *ret, GError **error);
/* As blob_store. */
json_t *registry_pull_layer(Registry *registry, const CacheUser *user, const char *digest,
                            GError **error);
