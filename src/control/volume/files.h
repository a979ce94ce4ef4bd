/* A volume's files, with no sandbox. For every front end.
 *
 * A path starts from the volume's root, whether or not it begins with "/", and ".." is folded
 * without a look at the files. No link is followed, and permissions do not apply. Errors are as in
 * files/files.h. */
#pragma once

#include "control/files/tar.h"
#include "control/volume/connection.h"

typedef struct {
    char *path;       /* absolute and clean */
    const char *name; /* its last part */
    ShareStat status;
    char *link_target; /* NULL if it is no link */
} VolumeFile;

void volume_file_free(VolumeFile *file);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(VolumeFile, volume_file_free)
/* In microseconds, held to the range of what can be shown. */
int64_t volume_file_time(ShareTime time);
/* It borrows from `file`, and has no names of owners. */
FileInfo volume_file_as_info(const VolumeFile *file);

/* What is not among the `flags`, which are SHARE_SET_, stays as it is. A new file belongs to the
 * default user, and has 0644; a directory, 0755. */
typedef struct {
    uint32_t flags;
    ShareStat values;
} VolumeAttributes;

enum {
    VOLUME_PARENTS = 1 << 0,   /* make the directories that are missing */
    VOLUME_EXCLUSIVE = 1 << 1, /* a path that is taken is EEXIST */
};

VolumeFile *volume_stat(VolumeConnection *volume, const char *path, GError **error);
/* Of VolumeFile, depth first and by name. More than FILE_LIST_MAX is ERROR_INVALID. */
GPtrArray *volume_list_files(VolumeConnection *volume, const char *path, uint32_t depth,
                             GError **error);
VolumeFile *volume_set(VolumeConnection *volume, const char *path, VolumeAttributes attributes,
                       GError **error);
/* `attributes` are for a directory that is new. */
VolumeFile *volume_mkdir(VolumeConnection *volume, const char *path, unsigned flags,
                         VolumeAttributes attributes, GError **error);
bool volume_remove(VolumeConnection *volume, const char *path, bool is_recursive, GError **error);

/* Opens a regular file, whose size is then what volume_read gives. One at a time. */
VolumeFile *volume_open_file(VolumeConnection *volume, const char *path, GError **error);
bool volume_read(VolumeConnection *volume, const VolumeFile *file, FileSink sink, void *data,
                 GError **error);
/* The file takes its place whole or not at all, and is on the disk on return. */
VolumeFile *volume_write(VolumeConnection *volume, const char *path, unsigned flags,
                         VolumeAttributes attributes, FileSource source, void *data,
                         GError **error);

/* As files_read_tar and files_write_tar. What is unpacked is not synced. */
bool volume_read_tar(VolumeConnection *volume, const char *path, FileSink sink, void *data,
                     GError **error);
bool volume_write_tar(VolumeConnection *volume, const char *path, unsigned flags, FileSource source,
                      void *data, TarTotals *ret, GError **error);
