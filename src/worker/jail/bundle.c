#include "worker/jail/bundle.h"

#include "base/cleanup.h"
#include "base/portable.h"
#include "base/tool.h"
#include "worker/snapshot/storage.h"
#include "worker/state_dir.h"

#include <string.h>
#include <sys/mman.h>

#define LOADER "lib/ld-linux-x86-64.so.2"
/* A bundle's file of this name is loaded before its program. */
#define PRELOAD "preload.so"

static GSList *current_digests;

static int compare_names(const void *left, const void *right, G_GNUC_UNUSED void *data)
{
    return strcmp(left, right);
}

/* False for a program that is not dynamic. */
static bool list_libraries(const char *program, char **ret_listing)
{
    g_autofree char *loader = portable_path("libexec/" PORTABLE_LOADER);
    g_autofree char *libraries = portable_path("lib");
    if (!loader)
        return tool_run(ARGV("ldd", program), &(ToolOptions){.environment = ARGV("LC_ALL=C")},
                        ret_listing, NULL);
    return tool_run(ARGV(loader, "--library-path", libraries, program),
                    &(ToolOptions){.environment = ARGV("LD_TRACE_LOADED_OBJECTS=1")}, ret_listing,
                    NULL);
}

/* `sources` maps names in the bundle to paths on the host. */
static bool add_libraries(GTree *sources, const char *program, GError **error)
{
    g_autofree char *listing = NULL;
    if (!list_libraries(program, &listing))
        return true;
    g_autoptr(GRegex) entry = g_regex_new("^\\t(?:(\\S+) => )?(/.*?|not found)(?: \\(0x.*)?$",
                                          G_REGEX_MULTILINE, 0, NULL);
    g_autoptr(GMatchInfo) match = NULL;
    for (g_regex_match(entry, listing, 0, &match); g_match_info_matches(match);
         g_match_info_next(match, NULL)) {
        g_autofree char *wanted = g_match_info_fetch(match, 1);
        g_autofree char *path = g_match_info_fetch(match, 2);
        if (*path != '/')
            return fail(error, ERROR_PRECONDITION, "%s needs %s, which is missing", program,
                        wanted);
        g_autofree char *name = g_path_get_basename(*wanted ? wanted : path);
        g_tree_replace(sources, path_join("lib", name), g_steal_pointer(&path));
    }
    return true;
}

/* Gives it a path that takes no disk, so that the daemon can start on a full one. The path lasts
 * as long as the descriptor, which is added to `held`. */
static char *hold_in_memory(const EmbeddedFile *file, GArray *held, GError **error)
{
    int fd = memfd_create("bundle", MFD_CLOEXEC);
    if (fd < 0) {
        error_set_errno(error, "cannot make a file in memory");
        return NULL;
    }
    g_array_append_val(held, fd);
    return file_write_all(fd, file->data, file->size, error)
               ? g_strdup_printf("/proc/%d/fd/%d", getpid(), fd)
               : NULL;
}

static bool find_sources(const BundleFile *files, GArray *held, GTree *sources, GError **error)
{
    for (const BundleFile *file = files; file->name; file++) {
        char *path = file->embedded ? hold_in_memory(file->embedded, held, error)
                                    : portable_file(file->path);
        if (!path)
            return false;
        g_tree_replace(sources, g_strdup(file->name), path);
        bool is_code = g_str_equal(file->name, "program") || g_str_has_suffix(file->name, ".so");
        if (is_code && !add_libraries(sources, path, error))
            return false;
    }
    return true;
}

static char *digest_sources(GTree *sources, GError **error)
{
    g_autoptr(GString) listing = g_string_new(NULL);
    for (GTreeNode *node = g_tree_node_first(sources); node; node = g_tree_node_next(node)) {
        g_autofree char *digest = digest_file(g_tree_node_value(node), error);
        if (!digest)
            return NULL;
        g_string_append_printf(listing, "%s %s\n", digest, (const char *)g_tree_node_key(node));
    }
    return digest_bytes(listing->str, listing->len);
}

static bool copy_sources(GTree *sources, const char *folder, GError **error)
{
    g_autoptr(Draft) draft = draft_new(error);
    if (!draft)
        return false;
    for (GTreeNode *node = g_tree_node_first(sources); node; node = g_tree_node_next(node)) {
        g_autofree char *target = path_join(draft, g_tree_node_key(node));
        g_autofree char *parent = g_path_get_dirname(target);
        g_autoptr(GMappedFile) source = g_mapped_file_new(g_tree_node_value(node), FALSE, error);
        if (!source || !directory_make(parent, 0755, error) ||
            !file_write(target, g_mapped_file_get_contents(source),
                        g_mapped_file_get_length(source), 0555, error))
            return false;
    }
    return draft_publish(draft, folder, error);
}

char *bundle_make(const BundleFile *files, GError **error)
{
    g_autoptr(GTree) sources = g_tree_new_full(compare_names, NULL, g_free, g_free);
    g_autoptr(GArray) held = g_array_new(FALSE, FALSE, sizeof(int));
    g_array_set_clear_func(held, (GDestroyNotify)fd_clear);
    if (!find_sources(files, held, sources, error))
        return NULL;
    g_autofree char *digest = digest_sources(sources, error);
    if (!digest)
        return NULL;
    current_digests = g_slist_prepend(current_digests, (void *)g_intern_string(digest));
    g_autofree char *folder = pool_path("bundles", digest);
    return file_exists(folder) || copy_sources(sources, folder, error) ? g_steal_pointer(&digest)
                                                                       : NULL;
}

bool bundle_is_current(const char *digest)
{
    return g_slist_find(current_digests, g_intern_string(digest)) != NULL;
}

void bundle_add_command(const char *digest, GStrvBuilder *argv)
{
    g_autofree char *loader = pool_path("bundles", digest, LOADER);
    g_autofree char *preload = pool_path("bundles", digest, PRELOAD);
    if (file_exists(loader))
        g_strv_builder_add_many(argv, BUNDLE_MOUNT "/" LOADER, "--library-path",
                                BUNDLE_MOUNT "/lib", NULL);
    if (file_exists(preload))
        g_strv_builder_add_many(argv, "--preload", BUNDLE_MOUNT "/" PRELOAD, NULL);
    g_strv_builder_add(argv, BUNDLE_MOUNT "/program");
}
