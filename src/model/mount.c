#include "model/mount.h"

#include "model/fields.h"

#include <string.h>

#define MOUNT_PATH_MAX 1024

static bool is_within(const char *path, const char *directory)
{
    size_t length = strlen(directory);
    return strncmp(path, directory, length) == 0 && (!path[length] || path[length] == '/');
}

bool mount_check_path(const char *field, const char *path, GError **error)
{
    /* The agent needs these while it is not serving any mount. */
    static const char *const kept_whole[] = {"/", "/etc", "/run", NULL};
    static const char *const kept_below[] = {"/dev", "/proc", "/sys", "/run/space"};
    if (strlen(path) > MOUNT_PATH_MAX)
        return fail_field(error, field, "a mount's path is at most %d bytes", MOUNT_PATH_MAX);
    g_autofree char *clean = g_canonicalize_filename(path, "/");
    if (!g_str_equal(path, clean) || g_str_has_prefix(path, "//"))
        return fail_field(error, field,
                          "a mount's path must be absolute, with no \".\", \"..\" or extra slash");
    bool is_kept = g_strv_contains(kept_whole, path);
    for (size_t i = 0; i < G_N_ELEMENTS(kept_below); i++)
        is_kept |= is_within(path, kept_below[i]);
    return !is_kept || fail_field(error, field, "nothing can be mounted at %s", path);
}
