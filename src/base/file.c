#include "base/file.h"

#include "base/cleanup.h"
#include "base/json.h"

#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define JSON_FILE_MAX ((size_t)16 << 20)

int file_open(const char *path, int flags, mode_t mode, GError **error)
{
    int fd = open(path, flags | O_CLOEXEC, mode);
    if (fd < 0 && errno == ENOENT)
        error_set(error, ERROR_NOT_FOUND, "%s does not exist", path);
    else if (fd < 0)
        error_set_errno(error, "cannot open %s", path);
    return fd;
}

bool file_exists(const char *path)
{
    return access(path, F_OK) == 0;
}

char *file_read(const char *path, size_t max_size, size_t *ret_size, GError **error)
{
    auto_fd int fd = file_open(path, O_RDONLY, 0, error);
    if (fd < 0)
        return NULL;
    g_autoptr(GString) contents = g_string_new(NULL);
    char block[16384];
    for (ssize_t count; (count = TEMP_FAILURE_RETRY(read(fd, block, sizeof block))) != 0;) {
        if (count < 0) {
            error_set_errno(error, "cannot read %s", path);
            return NULL;
        }
        if ((size_t)count > max_size - contents->len) {
            error_set(error, ERROR_TOO_LARGE, "%s is larger than %zu bytes", path, max_size);
            return NULL;
        }
        g_string_append_len(contents, block, count);
    }
    if (ret_size)
        *ret_size = contents->len;
    return g_string_free(g_steal_pointer(&contents), FALSE);
}

json_t *file_read_json(const char *path, GError **error)
{
    size_t size = 0;
    g_autofree char *text = file_read(path, JSON_FILE_MAX, &size, error);
    json_t *value = text ? json_parse(text, size, error) : NULL;
    if (text && !value)
        error_prefix(error, "%s", path);
    return value;
}

bool file_write_all(int fd, const void *data, size_t size, GError **error)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = TEMP_FAILURE_RETRY(write(fd, (const char *)data + done, size - done));
        if (count < 0)
            return fail_errno(error, "cannot write");
        done += (size_t)count;
    }
    return true;
}

bool file_write(const char *path, const void *data, size_t size, mode_t mode, GError **error)
{
    auto_fd int fd = file_open(path, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW, mode, error);
    return fd >= 0 && (file_write_all(fd, data, size, error) || fail_prefix(error, "%s", path));
}

bool file_replace(const char *path, const void *data, size_t size, mode_t mode, GError **error)
{
    g_autofree char *draft = g_strconcat(path, ".new", NULL);
    if (file_write(draft, data, size, mode, error) && file_sync(draft, error) &&
        file_rename(draft, path, error))
        return true;
    unlink(draft);
    return false;
}

bool file_ensure(const char *path, const void *data, size_t size, mode_t mode, GError **error)
{
    size_t present_size = 0;
    g_autofree char *present = file_read(path, size, &present_size, NULL);
    if (!present || present_size != size || memcmp(present, data, size) != 0)
        return file_replace(path, data, size, mode, error);
    return chmod(path, mode) == 0 || fail_errno(error, "cannot set the mode of %s", path);
}

bool file_replace_json(const char *path, const json_t *value, GError **error)
{
    g_autofree char *text = json_format(value);
    return file_replace(path, text, strlen(text), 0600, error);
}

bool file_sync(const char *path, GError **error)
{
    auto_fd int fd = file_open(path, O_RDONLY, 0, error);
    return fd >= 0 && (fsync(fd) == 0 || fail_errno(error, "cannot sync %s", path));
}

bool file_rename(const char *from, const char *to, GError **error)
{
    if (rename(from, to) < 0)
        return fail_errno(error, "cannot rename %s to %s", from, to);
    g_autofree char *parent = g_path_get_dirname(to);
    return file_sync(parent, error);
}

bool directory_make(const char *path, mode_t mode, GError **error)
{
    return g_mkdir_with_parents(path, (int)mode) == 0 || fail_errno(error, "cannot make %s", path);
}

static int compare_names(const void *left, const void *right)
{
    return strcmp(*(char *const *)left, *(char *const *)right);
}

char **directory_list(const char *path)
{
    GPtrArray *names = g_ptr_array_new();
    g_autoptr(GDir) directory = g_dir_open(path, 0, NULL);
    for (const char *name; directory && (name = g_dir_read_name(directory));)
        g_ptr_array_add(names, g_strdup(name));
    g_ptr_array_sort(names, compare_names);
    g_ptr_array_add(names, NULL);
    return (char **)g_ptr_array_free(names, FALSE);
}

static int remove_entry(const char *path, G_GNUC_UNUSED const struct stat *status,
                        G_GNUC_UNUSED int type, G_GNUC_UNUSED struct FTW *place)
{
    return remove(path) == 0 || errno == ENOENT ? 0 : -1;
}

bool tree_remove(const char *path, GError **error)
{
    return nftw(path, remove_entry, 32, FTW_DEPTH | FTW_PHYS | FTW_MOUNT) == 0 || errno == ENOENT ||
           fail_errno(error, "cannot remove %s", path);
}
