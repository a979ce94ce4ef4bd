#include "docker/container/mounts.h"

#include "base/cleanup.h"
#include "base/file.h"
#include "base/tool.h"
#include "docker/members.h"
#include "docker/volume.h"
#include "model/mount.h"

#include <sys/stat.h>

static const Codec mount_codec = CODEC(
    Mount, FIELD(Mount, type), FIELD(Mount, target), FIELD(Mount, source), FIELD(Mount, real_path),
    FIELD(Mount, subpath), FIELD(Mount, options), FIELD(Mount, labels), FIELD(Mount, is_read_only),
    FIELD(Mount, is_anonymous), FIELD(Mount, is_file), FIELD(Mount, skips_image_files));

Mount mount_at(const json_t *mounts, size_t index)
{
    Mount mount = {"", "", .options = ""};
    codec_decode(&mount_codec, json_array_get(mounts, index), &mount);
    return mount;
}

json_t *mount_encode(const Mount *mount)
{
    return codec_encode(&mount_codec, mount);
}

bool mount_is(const Mount *mount, const char *type)
{
    return g_str_equal(mount->type, type);
}

bool mounts_have(const json_t *mounts, const char *type)
{
    for (size_t i = 0; i < json_array_size(mounts); i++)
        if (g_str_equal(mount_at(mounts, i).type, type))
            return true;
    return false;
}

/* ---- Reading a create. */

#define fail_mount(error, ...)                                                                     \
    (error_set(error, ERROR_INVALID, __VA_ARGS__), fail_prefix(error, "invalid mount config"))

static char *resolve_bind(Mount *mount, GError **error)
{
    struct stat found;
    g_autofree char *real_path = mount->source ? realpath(mount->source, NULL) : NULL;
    if (!real_path || stat(real_path, &found) < 0 || !g_utf8_validate(real_path, -1, NULL)) {
        (void)fail_mount(error, "bind source path does not exist: %s", mount->source ?: "");
        return NULL;
    }
    if (!S_ISDIR(found.st_mode) && !S_ISREG(found.st_mode)) {
        error_set(error, ERROR_INVALID,
                  "space cannot bind %s: a socket or a device does not reach into a microVM",
                  mount->source);
        return NULL;
    }
    mount->is_file = S_ISREG(found.st_mode);
    return g_steal_pointer(&real_path);
}

/* One that `yields` is left out if its place is taken. */
static bool add_mount(json_t *mounts, Mount mount, bool yields, GError **error)
{
    if (!mount.target || mount.target[0] != '/')
        return fail_mount(error, "mount path must be absolute: '%s'",
                          mount.target ? mount.target : "");
    g_autofree char *target =
        g_canonicalize_filename(mount.target + strspn(mount.target, "/"), "/");
    mount.target = target;
    size_t place = 0;
    while (place < json_array_size(mounts) && strcmp(mount_at(mounts, place).target, target) < 0)
        place++;
    if (g_str_equal(mount_at(mounts, place).target, target))
        return yields || fail(error, ERROR_INVALID, "Duplicate mount point: %s", target);
    g_autofree char *real_path = NULL;
    if (mount_is(&mount, MOUNT_BIND) &&
        !(mount.real_path = real_path = resolve_bind(&mount, error)))
        return false;
    if (!mount_is(&mount, MOUNT_TMPFS) && !mount.is_file &&
        !mount_check_path("Mounts", target, error))
        return false;
    json_array_insert_new(mounts, place, mount_encode(&mount));
    return true;
}

/* The guest sees the mounts below a source as files, and its own mounts stay in it. */
static bool check_propagation(const char *mode, GError **error)
{
    return g_strv_contains(ARGV("", "private", "rprivate", "slave", "rslave"), mode) ||
           fail(error, ERROR_INVALID,
                "space cannot honour the propagation %s: a microVM's mounts do not reach its host",
                mode);
}

static bool read_bind_options(Mount *mount, GError **error)
{
    /* These concern SELinux or macOS. */
    const char *const *harmless = ARGV("rw", "z", "Z", "cached", "delegated", "consistent");
    g_auto(GStrv) words = g_strsplit(mount->options, ",", -1);
    const char *propagation = "";
    for (char **word = words; *word; word++) {
        if (g_str_equal(*word, "ro"))
            mount->is_read_only = true;
        else if (g_str_equal(*word, "nocopy"))
            mount->skips_image_files = true;
        else if (g_regex_match_simple("^r?(private|slave|shared)\\z", *word, 0, 0))
            propagation = *word;
        else if (!g_strv_contains(harmless, *word))
            return fail(error, ERROR_INVALID, "invalid mode: %s", *word);
    }
    return check_propagation(propagation, error);
}

/* SOURCE:TARGET[:OPTIONS], or TARGET alone. */
static bool add_bind(json_t *mounts, const char *text, GError **error)
{
    g_auto(GStrv) parts = g_strsplit(text, ":", -1);
    guint count = g_strv_length(parts);
    if (count < 1 || count > 3 || !*parts[0])
        return fail(error, ERROR_INVALID, "invalid volume specification: '%s'", text);
    if (count == 1)
        return add_mount(mounts, (Mount){MOUNT_VOLUME, parts[0], .is_anonymous = true}, false,
                         error);
    bool is_bind = parts[0][0] == '/';
    Mount mount = {is_bind ? MOUNT_BIND : MOUNT_VOLUME, parts[1], parts[0],
                   .options = parts[2] ? parts[2] : ""};
    return read_bind_options(&mount, error) &&
           (!is_bind || file_exists(mount.source) || directory_make(mount.source, 0755, error)) &&
           add_mount(mounts, mount, false, error);
}

static char *tmpfs_options(const json_t *given, bool is_read_only)
{
    GString *options = g_string_new(is_read_only ? "ro" : "rw");
    if (member_is_set(given, "SizeBytes"))
        g_string_append_printf(options, ",size=%" PRId64, json_get_int(given, "SizeBytes"));
    if (member_is_set(given, "Mode"))
        g_string_append_printf(options, ",mode=%" PRIo64, json_get_int(given, "Mode"));
    return g_string_free(options, false);
}

static bool add_described(json_t *mounts, const json_t *given, GError **error)
{
    static const Member members[] = {{"Type", MEMBER_STRING},
                                     {"Source", MEMBER_STRING},
                                     {"Target", MEMBER_STRING},
                                     {"ReadOnly", MEMBER_BOOL},
                                     {0}};
    const json_t *bind = json_object_get(given, "BindOptions");
    if (!members_check(given, members, error) ||
        !check_propagation(json_get_string(bind, "Propagation") ?: "", error))
        return false;
    const json_t *volume = json_object_get(given, "VolumeOptions");
    const json_t *driver = json_object_get(volume, "DriverConfig");
    Mount mount = {
        json_get_string(given, "Type"),
        json_get_string(given, "Target"),
        member_is_set(given, "Source") ? json_get_string(given, "Source") : NULL,
        .subpath = member_is_set(volume, "Subpath") ? json_get_string(volume, "Subpath") : NULL,
        .labels = json_object_get(volume, "Labels"),
        .is_read_only = json_get_bool(given, "ReadOnly"),
        .skips_image_files = json_get_bool(volume, "NoCopy"),
    };
    if (!mount.type || !g_strv_contains(ARGV(MOUNT_BIND, MOUNT_VOLUME, MOUNT_TMPFS), mount.type))
        return fail_mount(error, "space has mounts of the types bind, volume and tmpfs");
    g_autofree char *options =
        tmpfs_options(json_object_get(given, "TmpfsOptions"), mount.is_read_only);
    mount.options = mount_is(&mount, MOUNT_TMPFS) ? options : "";
    mount.is_anonymous = mount_is(&mount, MOUNT_VOLUME) && !mount.source;
    bool is_bind = mount_is(&mount, MOUNT_BIND);
    if (is_bind && (!mount.source || mount.source[0] != '/'))
        return fail_mount(error, "a bind's source must be an absolute path");
    if (is_bind && !file_exists(mount.source) && json_get_bool(bind, "CreateMountpoint") &&
        !directory_make(mount.source, 0755, error))
        return false;
    return docker_volume_check_driver(json_get_string(driver, "Name"),
                                      json_object_get(driver, "Options"), error) &&
           add_mount(mounts, mount, false, error);
}

/* The guest mounts volumes first, so anything else that is mounted above one would hide it. A bound
 * file is a copy, which would replace a file of a bind or a named volume, and stay there. */
static bool may_nest(const Mount *outer, const Mount *inner)
{
    if (inner->is_file)
        return mount_is(outer, MOUNT_TMPFS) || outer->is_anonymous;
    return mount_is(outer, MOUNT_VOLUME) || !mount_is(inner, MOUNT_VOLUME);
}

static bool check_nesting(const json_t *mounts, json_t *warnings, GError **error)
{
    for (size_t i = 0; i < json_array_size(mounts); i++) {
        Mount outer = mount_at(mounts, i);
        g_autofree char *prefix = g_strconcat(outer.target, "/", NULL);
        if (outer.is_file && !outer.is_read_only)
            json_array_append_new(warnings,
                                  json_sprintf("the file %s is copied in at each start, so changes "
                                               "reach neither side; bind its directory to share it",
                                               outer.source));
        for (size_t j = i + 1; j < json_array_size(mounts); j++) {
            Mount inner = mount_at(mounts, j);
            if (g_str_has_prefix(inner.target, prefix) && !may_nest(&outer, &inner))
                return fail(error, ERROR_INVALID,
                            "space cannot mount a volume or a file at %s, inside the %s at %s",
                            inner.target, outer.type, outer.target);
        }
    }
    return true;
}

bool mounts_parse(const ContainerSpec *spec, const json_t *inherited, json_t *warnings,
                  GError **error)
{
    const HostConfig *host = &spec->host;
    json_t *mounts = spec->mounts;
    for (size_t i = 0; i < json_array_size(host->binds); i++)
        if (!add_bind(mounts, json_string_value(json_array_get(host->binds, i)), error))
            return false;
    for (size_t i = 0; i < json_array_size(host->mounts); i++)
        if (!add_described(mounts, json_array_get(host->mounts, i), error))
            return false;
    const char *target = NULL;
    json_t *value = NULL;
    json_object_foreach (host->tmpfs, target, value)
        if (!add_mount(mounts, (Mount){MOUNT_TMPFS, target, .options = json_string_value(value)},
                       false, error))
            return false;
    for (size_t i = 0; i < json_array_size(inherited); i++)
        if (!add_mount(mounts, mount_at(inherited, i), true, error))
            return false;
    json_object_foreach (spec->config.volumes, target, value) {
        /* The guest keeps a few places for itself, such as /run. An image's VOLUME there gives way.
         */
        g_autofree char *clean = g_canonicalize_filename(target, "/");
        if (mount_check_path("Volumes", clean, NULL) &&
            !add_mount(mounts, (Mount){MOUNT_VOLUME, clean, .is_anonymous = true}, true, error))
            return false;
    }
    return check_nesting(mounts, warnings, error);
}

/* ---- What is made of them. */

json_t *mounts_for_sandbox(const json_t *mounts)
{
    json_t *items = json_array();
    for (size_t i = 0; i < json_array_size(mounts); i++) {
        Mount mount = mount_at(mounts, i);
        if (mount_is(&mount, MOUNT_VOLUME))
            json_array_append_new(items, json_pack("{s:s, s:s, s:s*, s:b}", "volume", mount.source,
                                                   "path", mount.target, "subpath", mount.subpath,
                                                   "read_only", mount.is_read_only));
    }
    return items;
}

json_t *mounts_describe(const json_t *mounts)
{
    json_t *items = json_array();
    for (size_t i = 0; i < json_array_size(mounts); i++) {
        Mount mount = mount_at(mounts, i);
        bool is_volume = mount_is(&mount, MOUNT_VOLUME);
        bool is_bind = mount_is(&mount, MOUNT_BIND);
        json_array_append_new(items, json_pack("{s:s, s:s*, s:s, s:s, s:s*, s:s, s:b, s:s}", "Type",
                                               mount.type, "Name", is_volume ? mount.source : NULL,
                                               "Source", is_bind ? mount.source : "", "Destination",
                                               mount.target, "Driver", is_volume ? "local" : NULL,
                                               "Mode", mount.options, "RW", !mount.is_read_only,
                                               "Propagation", is_bind ? "rprivate" : ""));
    }
    return items;
}
