#include "model/mount.h"

#include "base/id.h"
#include "model/fields.h"

#include <string.h>

#define MOUNT_PATH_MAX 1024
#define VOLUME_NAME_MAX 128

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

bool volume_check_name(const char *name, GError **error)
{
    size_t length = strspn(name, G_CSET_A_2_Z G_CSET_a_2_z G_CSET_DIGITS "_-.");
    if (length == 0 || length > VOLUME_NAME_MAX || name[length] || name[0] == '.')
        return fail_field(error, "name",
                          "a volume's name is 1 to %d letters, digits, `_`, `-` and `.`, and does "
                          "not start with `.`",
                          VOLUME_NAME_MAX);
    return !id_is_valid(name, VOLUME_PREFIX) ||
           fail_field(error, "name", "a volume's name cannot have the form of an id");
}

const Codec volume_mount_codec =
    CODEC(VolumeMount, FIELD(VolumeMount, volume), FIELD(VolumeMount, volume_id),
          FIELD(VolumeMount, path), FIELD(VolumeMount, subpath),
          FIELD_AS(VolumeMount, is_read_only, "read_only"));

VolumeMount volume_mount_at(const json_t *mounts, size_t index)
{
    VolumeMount mount = {0};
    codec_decode(&volume_mount_codec, json_array_get(mounts, index), &mount);
    return mount;
}

static bool check_subpath(const char *subpath, GError **error)
{
    g_autofree char *clean = g_canonicalize_filename(subpath, "/");
    return (subpath[0] && strlen(subpath) <= MOUNT_PATH_MAX && g_str_equal(subpath, clean + 1)) ||
           fail_field(error, "subpath",
                      "a subpath is relative and at most %d bytes, with no \".\", \"..\" or extra "
                      "slash",
                      MOUNT_PATH_MAX);
}

static bool check_mount(const json_t *mounts, size_t index, GError **error)
{
    const json_t *item = json_array_get(mounts, index);
    VolumeMount mount = {0};
    if (!json_read_string(item, "volume", JSON_REQUIRED, &mount.volume, error) ||
        !json_read_string(item, "path", JSON_REQUIRED, &mount.path, error) ||
        !json_read_string(item, "subpath", JSON_OPTIONAL, &mount.subpath, error) ||
        !json_read_bool(item, "read_only", JSON_OPTIONAL, &mount.is_read_only, error) ||
        !mount_check_path("path", mount.path, error) ||
        (mount.subpath && !check_subpath(mount.subpath, error)))
        return false;
    for (size_t i = 0; i < index; i++)
        if (g_str_equal(volume_mount_at(mounts, i).path, mount.path))
            return fail_field(error, "path", "two volumes are to be mounted at %s", mount.path);
    return true;
}

bool volume_mounts_check(const json_t *mounts, GError **error)
{
    if (json_array_size(mounts) > VOLUME_MOUNTS_MAX)
        return fail_field(error, "volume_mounts", "a sandbox mounts at most %d volumes",
                          VOLUME_MOUNTS_MAX);
    for (size_t i = 0; i < json_array_size(mounts); i++)
        if (!check_mount(mounts, i, error))
            return fail_prefix(error, "volume mount %zu", i + 1);
    return true;
}
