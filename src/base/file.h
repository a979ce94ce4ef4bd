/* Files of our own, by path. A path from a guest or a client never comes here. */
#pragma once

#include "base/error.h"

#include <sys/types.h>

#define path_join(...) g_build_filename(__VA_ARGS__, NULL)

/* Close-on-exec; -1 on failure. A missing file is ERROR_NOT_FOUND. */
int file_open(const char *path, int flags, mode_t mode, GError **error);
bool file_exists(const char *path);
/* The contents with a NUL after them. `ret_size` may be NULL. */
char *file_read(const char *path, size_t max_size, size_t *ret_size, GError **error);
json_t *file_read_json(const char *path, GError **error);

bool file_write_all(int fd, const void *data, size_t size, GError **error);
/* Makes or overwrites a file in place, with no sync: for a new tree, and for /proc and /sys. */
bool file_write(const char *path, const void *data, size_t size, mode_t mode, GError **error);
/* Atomic and durable: after a crash the path has the old contents or the new. */
bool file_replace(const char *path, const void *data, size_t size, mode_t mode, GError **error);
/* The same, but one that is right already is left alone, so that this works on a full disk. */
bool file_ensure(const char *path, const void *data, size_t size, mode_t mode, GError **error);
bool file_replace_json(const char *path, const json_t *value, GError **error);
/* fsync of a file or a directory. */
bool file_sync(const char *path, GError **error);
/* Renames, then syncs the new parent. */
bool file_rename(const char *from, const char *to, GError **error);

/* Makes the parents too. An existing directory is fine. */
bool directory_make(const char *path, mode_t mode, GError **error);
/* The sorted names in a directory; none if it cannot be read. */
char **directory_list(const char *path);
/* Follows no link and crosses no mount. A missing path is fine. */
bool tree_remove(const char *path, GError **error);
