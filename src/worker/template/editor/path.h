/* Paths inside a filesystem. Links are followed as they would be with it as the root. */
#pragma once

#include "worker/template/editor/node.h"

typedef enum {
    PATH_FOLLOW = 1 << 0,       /* a link in the last place too */
    PATH_MAKE_PARENTS = 1 << 1, /* with mode 755 and the given owner */
} PathFlags;

typedef struct {
    Inode folder; /* 0 if it is missing */
    char name[EXT2_NAME_LEN + 1];
    Inode inode; /* 0 if it is missing */
} Place;

Place path_locate(Disk *disk, Inode start, const char *path, PathFlags flags, Owner owner);
/* The file that a path leads to, or 0. */
Inode path_find(Disk *disk, Inode start, const char *path);
Inode path_make_folder(Disk *disk, Inode start, const char *path, Owner owner);
/* The paths that match a pattern with wildcards, sorted. One with none must exist. With
 * `is_deep`, the name `**` stands for any folders. */
GPtrArray *path_match(Disk *disk, const char *pattern, bool is_deep);
/* What COPY reads for one of those: a link's target, or the link if it has none. */
Inode path_source(Disk *disk, const char *path);

/* `user` or `user:group`, by number or by a name in the filesystem's /etc/passwd and /etc/group.
 * With no group, a name brings its own, and a number stands for both. */
Owner owner_find(Disk *disk, const char *text);
