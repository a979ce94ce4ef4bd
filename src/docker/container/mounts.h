/* A container's volumes, binds and tmpfs mounts. Each is kept as a JSON object in the form of a
 * Mount, in an array that has parents before what lies in them.
 *
 * Volumes are part of the sandbox's create. The adapter serves a bound directory itself, and copies
 * a bound file in. */
#pragma once

#include "docker/container/spec.h"

#define MOUNT_BIND "bind"
#define MOUNT_VOLUME "volume"
#define MOUNT_TMPFS "tmpfs"

typedef struct {
    const char *type, *target;
    const char *source;    /* a bind's path, or a volume's name; NULL for one yet to be made */
    const char *real_path; /* of a bind, when it was created */
    const char *subpath;   /* of a volume */
    const char *options;   /* as they were written */
    json_t *labels;        /* for a volume that has to be made */
    bool is_read_only, is_anonymous, is_file, skips_image_files;
} Mount;

Mount mount_at(const json_t *mounts, size_t index);
json_t *mount_encode(const Mount *mount);
bool mount_is(const Mount *mount, const char *type);
bool mounts_have(const json_t *mounts, const char *type);

/* Fills spec->mounts from its settings, and from `inherited`, the mounts of `VolumesFrom`. */
bool mounts_parse(const ContainerSpec *spec, const json_t *inherited, json_t *warnings,
                  GError **error);
/* The native `volume_mounts`. */
json_t *mounts_for_sandbox(const json_t *mounts);
/* Docker's `Mounts`. */
json_t *mounts_describe(const json_t *mounts);
