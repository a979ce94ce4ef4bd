/* The value of a Dockerfile's `RUN --mount`, such as type=cache,target=/root/.cache. */
#pragma once

#include "base/error.h"

#include <stdint.h>

#define RUN_MOUNTS_MAX 32

typedef enum {
    RUN_MOUNT_BIND,
    RUN_MOUNT_CACHE,
    RUN_MOUNT_TMPFS,
    RUN_MOUNT_SECRET,
} RunMountType;

typedef struct {
    char **fields; /* owns the strings */
    RunMountType type;
    const char *target; /* as written; for a secret it may be NULL */
    const char *from;   /* a stage, a template or an image; or NULL */
    const char *source; /* a path in that, or for a bind in the context */
    const char *id;     /* of a cache or a secret */
    const char *env;    /* the variable that gets a secret, or NULL */
    bool is_read_only, is_required;
    int64_t uid, gid, mode; /* of a cache or a secret */
    int64_t size;           /* of a tmpfs; 0 for the default */
} RunMount;

/* Fills in Docker's defaults. Variables must have been expanded. */
RunMount *run_mount_parse(const char *text, GError **error);
void run_mount_free(RunMount *mount);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(RunMount, run_mount_free)
