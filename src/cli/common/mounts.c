#include "cli/common/mounts.h"

#include "base/id.h"
#include "cli/common/usage.h"
#include "model/mount.h"

#include <string.h>

static char **given;

const GOptionEntry mount_options[] = {
    OPTION_LIST("volume", 'v', &given, "SOURCE:PATH[:ro]",
                "Mount a VOLUME[/SUBPATH], or with `run` a ./folder"),
    {0},
};

typedef struct {
    char *source, *path;
    bool is_read_only;
} MountOption;

static void mount_option_done(MountOption *option)
{
    g_free(option->source);
    g_free(option->path);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(MountOption, mount_option_done)

static bool parse(const char *text, MountOption *ret, GError **error)
{
    ret->is_read_only = g_str_has_suffix(text, ":ro");
    bool has_mode = ret->is_read_only || g_str_has_suffix(text, ":rw");
    g_autofree char *rest = g_strndup(text, strlen(text) - (has_mode ? strlen(":ro") : 0));
    const char *colon = strrchr(rest, ':');
    if (!colon || colon == rest || colon[1] != '/')
        return fail(error, ERROR_INVALID,
                    "\"%s\" is not SOURCE:PATH or SOURCE:PATH:ro, with an absolute PATH", text);
    ret->source = g_strndup(rest, (size_t)(colon - rest));
    ret->path = g_canonicalize_filename(colon + strspn(colon + 1, "/"), "/");
    return mount_check_path("path", ret->path, error);
}

static bool is_folder(const char *text)
{
    return text[0] == '.' || text[0] == '/';
}

static bool check_folder(const MountOption *option, bool takes_folders, GError **error)
{
    if (!takes_folders)
        return fail(error, ERROR_INVALID,
                    "a folder is mounted only while a command serves it: make the sandbox without "
                    "it, and run `space mount SANDBOX %s:%s`",
                    option->source, option->path);
    return g_file_test(option->source, G_FILE_TEST_IS_DIR) ||
           fail(error, ERROR_INVALID, "-v: %s is not a directory", option->source);
}

bool mounts_check(bool takes_folders, GError **error)
{
    for (char **text = given; text && *text; text++) {
        g_auto(MountOption) option = {0};
        if (!parse(*text, &option, error) ||
            (is_folder(*text) && !check_folder(&option, takes_folders, error)))
            return false;
    }
    return true;
}

static bool add_volume(json_t *mounts, const char *text, GError **error)
{
    g_auto(MountOption) option = {0};
    if (!parse(text, &option, error))
        return false;
    g_autofree char *name = g_strndup(option.source, strcspn(option.source, "/"));
    const char *subpath = option.source + strlen(name);
    subpath += strspn(subpath, "/");
    if (!id_is_valid(name, VOLUME_PREFIX) && !volume_check_name(name, error))
        return fail_prefix(error, "-v %s: a folder's path starts with . or /", text);
    json_t *mount = json_pack("{s:s, s:b}", "volume", name, "read_only", option.is_read_only);
    json_array_append_new(mounts, mount);
    return usage_set_text(mount, "path", option.path, error) &&
           usage_set_text(mount, "subpath", *subpath ? subpath : NULL, error);
}

bool mounts_add_volumes(json_t *request, GError **error)
{
    auto_json json_t *mounts = json_array();
    for (char **text = given; text && *text; text++)
        if (!is_folder(*text) && !add_volume(mounts, *text, error))
            return false;
    if (json_array_size(mounts) > 0)
        json_object_set(request, "volume_mounts", mounts);
    return true;
}

static void stop_folder(void *folder)
{
    g_autoptr(GError) error = NULL;
    if (folder && !folder_finish(folder, &error))
        output_error(error);
}

static int compare_paths(const void *one, const void *other)
{
    return strcmp(((const MountOption *)one)->path, ((const MountOption *)other)->path);
}

static Folders *serve(const Client *client, const char *sandbox_id, char **texts,
                      bool are_all_folders, GError **error)
{
    g_autoptr(GArray) options = g_array_new(FALSE, TRUE, sizeof(MountOption));
    g_array_set_clear_func(options, (GDestroyNotify)mount_option_done);
    for (char **text = texts; text && *text; text++) {
        if (!are_all_folders && !is_folder(*text))
            continue;
        g_array_set_size(options, options->len + 1);
        if (!parse(*text, &g_array_index(options, MountOption, options->len - 1), error))
            return NULL;
    }
    /* One that lies within another comes after it. */
    g_array_sort(options, compare_paths);
    g_autoptr(Folders) folders = g_ptr_array_new_with_free_func(stop_folder);
    for (guint i = 0; i < options->len; i++) {
        const MountOption *option = &g_array_index(options, MountOption, i);
        FolderSpec spec = {option->source, option->path, option->is_read_only};
        g_autoptr(GError) cause = NULL;
        Folder *folder = folder_start(client, sandbox_id, &spec, &cause);
        if (!folder) {
            /* A new error, as its errno would be taken for that of starting a command. */
            error_set(error, error_code(cause), "%s", cause->message);
            return NULL;
        }
        g_ptr_array_add(folders, folder);
    }
    return g_steal_pointer(&folders);
}

Folders *mounts_serve_options(const Client *client, const char *sandbox_id, GError **error)
{
    return serve(client, sandbox_id, given, false, error);
}

Folders *mounts_serve(const Client *client, const char *sandbox_id, char **texts, GError **error)
{
    return serve(client, sandbox_id, texts, true, error);
}
