/* Goes through a tree, depth first and by name. It follows no link, and passes over what vanishes
 * meanwhile. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

typedef enum {
    WALK_FAIL, /* with errno */
    WALK_ON,
    WALK_SKIP, /* go on, but not into this directory */
} WalkStep;

typedef struct Walk Walk;
struct Walk {
    WalkStep (*visit)(Walk *walk, int directory, const char *name, const struct stat *status);
    /* Optional: after all that is in a directory. */
    bool (*leave)(int directory, const char *name);
    void *data;
    bool skips_forbidden; /* directories that may not be read, which otherwise are a failure */
    uint32_t depth;       /* of the file being visited, from 1 */
    char path[PATH_MAX];  /* of that file; after a failure, of the one that failed */
};

/* Visits what is in the directory at `path`. `open_flags` is 0 or O_NOFOLLOW. */
bool walk_directory(Walk *walk, const char *path, int open_flags);
