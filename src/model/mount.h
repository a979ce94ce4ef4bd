/* Volumes, and what may be mounted where. Each refusal carries field=<name>. */
#pragma once

#include "base/codec.h"

#define VOLUME_PREFIX "vol_"
#define VOLUME_MOUNTS_MAX 16

typedef struct {
    const char *volume;    /* its name; a client may give its id instead */
    const char *volume_id; /* once the create has been admitted */
    const char *path;      /* in the guest */
    const char *subpath;   /* a directory within the volume, or NULL */
    bool is_read_only;
} VolumeMount;

/* A sandbox's mounts are an array of these. Once admitted, one that lies within another comes after
 * it. */
extern const Codec volume_mount_codec;
VolumeMount volume_mount_at(const json_t *mounts, size_t index);
/* Of a client's array, which may be NULL. */
bool volume_mounts_check(const json_t *mounts, GError **error);

bool volume_check_name(const char *name, GError **error);
/* An absolute, clean path in the guest, at which a mount does not break the sandbox. */
bool mount_check_path(const char *field, const char *path, GError **error);
