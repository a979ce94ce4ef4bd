#include "client/copy.h"

void copy_advance(Copy *copy, int64_t size)
{
    copy->done += size;
    if (copy->on_progress)
        copy->on_progress(copy);
}

char *copy_files_path(const Copy *copy, const char *rest)
{
    g_autofree char *files = copy->volume_id
                                 ? client_path("/v1/volumes/%s/files", copy->volume_id)
                                 : client_path("/v1/sandboxes/%s/files", copy->sandbox_id);
    return g_strconcat(files, rest, NULL);
}

char *copy_tar_path(const Copy *copy, const char *path, const char *more_query)
{
    g_autofree char *query = copy->user ? client_path("/tar?path=%s&user=%s", path, copy->user)
                                        : client_path("/tar?path=%s", path);
    g_autofree char *start = copy_files_path(copy, query);
    return g_strconcat(start, more_query, NULL);
}

bool copy_means_contents(const char *path)
{
    g_autofree char *name = g_path_get_basename(path);
    return g_strv_contains((const char *[]){".", "..", "/", "~", NULL}, name);
}

char *copy_choose_place(const Copy *copy, PathKind source, PathKind destination, char **ret_name,
                        GError **error)
{
    const char *path = copy->destination;
    if (destination == KIND_DIRECTORY) {
        *ret_name =
            copy_means_contents(copy->source) ? g_strdup(".") : g_path_get_basename(copy->source);
        return g_strdup(path);
    }
    if (source == KIND_DIRECTORY && destination == KIND_FILE) {
        error_set(error, ERROR_INVALID, "cannot copy a directory onto the file %s", path);
        return NULL;
    }
    if (source != KIND_DIRECTORY && (g_str_has_suffix(path, "/") || copy_means_contents(path))) {
        error_set(error, ERROR_NOT_FOUND, "there is no directory %s", path);
        return NULL;
    }
    g_autofree char *trimmed = g_strdup(path);
    while (g_str_has_suffix(trimmed, "/") || g_str_has_suffix(trimmed, "/."))
        trimmed[strlen(trimmed) - 1] = '\0';
    *ret_name = g_path_get_basename(trimmed);
    return g_path_get_dirname(trimmed);
}
