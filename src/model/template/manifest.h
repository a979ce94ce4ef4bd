/* The JSON documents of an OCI or Docker image. */
#pragma once

#include "base/json.h"

#define IMAGE_DOCUMENT_BYTES_MAX (4 << 20)
#define IMAGE_LAYERS_MAX 256

typedef struct {
    char *config_digest;
    GPtrArray *layers; /* digests, lowest first */
} ImageManifest;

void image_manifest_done(ImageManifest *manifest);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ImageManifest, image_manifest_done)

typedef json_t *(*ManifestFetch)(const char *digest, void *data, GError **error);
/* Reads a manifest, or follows an index to the one for linux/amd64. */
bool image_manifest_resolve(json_t *document, ManifestFetch fetch, void *data, ImageManifest *ret,
                            GError **error);

/* Of FROM --platform and the like. Empty stands for ours. */
bool image_platform_check(const char *platform, GError **error);

/* What a sandbox takes from an image's configuration: {env: {name: value}, [user], [workdir],
 * [shell: [word]], config: an ImageConfig}. One for another platform is refused. */
json_t *image_settings_from_config(const json_t *config, GError **error);
