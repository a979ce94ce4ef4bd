#include "worker/template/editor/selection.h"

#include "worker/template/editor/path.h"
#include "worker/template/editor/reply.h"

#include <string.h>

static void source_free(void *source)
{
    g_free(((Source *)source)->path);
    g_free(source);
}

void selection_done(Selection *selection)
{
    g_clear_pointer(&selection->sources, g_ptr_array_unref);
    g_clear_pointer(&selection->excludes, ignore_rules_free);
}

static bool is_left_out(const Selection *selection, Disk *disk, const char *path, Inode inode)
{
    const IgnoreRules *rules = selection->excludes;
    return rules && *path && ignore_rules_exclude(rules, path) &&
           !(disk_is_folder(disk, inode) && ignore_rules_reach_into(rules, path));
}

/* How many of a pattern's names come before its "/./", and so are not kept. */
static size_t count_dropped_names(const char *pattern)
{
    const char *pivot = strstr(pattern, "/./");
    g_autofree char *start = g_strndup(pattern, pivot ? (size_t)(pivot - pattern) : 0);
    g_autofree char *clean = g_canonicalize_filename(start, "/");
    size_t count = 0;
    for (const char *at = clean; *at; at++)
        count += at[0] == '/' && at[1] && at[1] != '/';
    return count;
}

static const char *skip_names(const char *path, size_t count)
{
    for (path += strspn(path, "/"); count > 0; count--, path += strspn(path, "/"))
        path += strcspn(path, "/");
    return path;
}

static void add_matches(Selection *selection, Disk *disk, const char *pattern, bool keeps_parents)
{
    g_autoptr(GPtrArray) paths = path_match(disk, pattern, keeps_parents);
    for (size_t i = 0; i < paths->len; i++) {
        Source *source = g_new(Source, 1);
        char *path = source->path = g_strdup(paths->pdata[i]);
        Inode inode = path_source(disk, path);
        if (keeps_parents)
            source->kept = skip_names(path, count_dropped_names(pattern));
        else
            source->kept =
                disk_is_folder(disk, inode) ? strchr(path, '\0') : strrchr(path, '/') + 1;
        if (is_left_out(selection, disk, source->kept, inode))
            source_free(source);
        else
            g_ptr_array_add(selection->sources, source);
    }
}

Selection selection_read(Disk *disk, const json_t *request)
{
    Selection selection = {g_ptr_array_new_with_free_func(source_free)};
    const char *excludes = json_get_string(request, "excludes");
    if (excludes && !(selection.excludes = ignore_rules_parse(excludes, strlen(excludes), NULL)))
        reply_with_error("a value of --exclude is not a pattern");
    const json_t *patterns = json_object_get(request, "sources");
    for (size_t i = 0; i < json_array_size(patterns); i++)
        add_matches(&selection, disk, json_string_value(json_array_get(patterns, i)),
                    json_get_bool(request, "keeps_parents"));
    return selection;
}

char *selection_enter(const Selection *selection, Disk *disk, const char *folder,
                      const Entry *entry)
{
    g_autofree char *path = g_build_path("/", folder, entry->name, NULL);
    if (S_ISSOCK(disk_stat(disk, entry->inode).i_mode) ||
        is_left_out(selection, disk, path, entry->inode))
        return NULL;
    return g_steal_pointer(&path);
}
