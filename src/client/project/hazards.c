/* Changes that could run on this machine without the user's having started or even seen them. */
#include "base/file.h"
#include "client/project/apply.h"

/* The guest decides what its own git ignores. Here such a file would be missing from `git status`,
 * and a .venv or a node_modules is full of code that runs. */
static bool find_ignored(const Repository *repository, const Changeset *changes, GPtrArray *hazards,
                         GError **error)
{
    g_autoptr(GString) entries = g_string_new(NULL);
    FOR_EACH_NODE (node, changes->files) {
        const FileChange *change = g_tree_node_value(node);
        if (!change->before.mode)
            g_string_append_printf(entries, "%o %s\t%s%c", change->after.mode, change->after.id,
                                   change->path, '\0');
    }
    g_autofree char *index = path_join(repository->scratch.scratch, "added");
    g_autoptr(GString) ignored =
        git_do(&repository->scratch, ARGV("update-index", "-z", "--index-info"),
               &(GitStreams){entries, .index = index}, error)
            ? git_run(&repository->user, ARGV("ls-files", "-zci", "--exclude-standard"),
                      &(GitStreams){.index = index}, error)
            : NULL;
    if (!ignored)
        return false;
    FOR_EACH_RECORD (path, ignored)
        g_ptr_array_add(hazards, g_strdup_printf("%s is new, and your git ignores it", path));
    return true;
}

/* Here already, or among the changes. */
static bool has_member(const Repository *repository, const Changeset *changes, const char *folder,
                       const char *name)
{
    g_autofree char *path = path_join(folder, name);
    g_autofree char *below = g_strconcat(path, "/", NULL);
    g_autofree char *absolute = path_join(repository->top, path);
    GTreeNode *next = g_tree_lower_bound(changes->files, below);
    return g_tree_lookup(changes->files, path) ||
           (next && g_str_has_prefix(g_tree_node_key(next), below)) || file_exists(absolute);
}

/* git obeys the `config` of any such folder that it is started in, whatever the folder's name. */
static bool is_in_bare_repository(const Repository *repository, const Changeset *changes,
                                  const char *path)
{
    for (const char *slash = path; (slash = strchr(slash, '/')); slash++) {
        g_autofree char *folder = g_strndup(path, (size_t)(slash - path));
        if (has_member(repository, changes, folder, "HEAD") &&
            (has_member(repository, changes, folder, "objects") ||
             has_member(repository, changes, folder, "commondir")))
            return true;
    }
    return false;
}

static bool is_hook(const Repository *repository, char **hook_folders, const char *path)
{
    g_autofree char *absolute = path_join(repository->top, path, "/");
    for (char **given = hook_folders; *given; given++) {
        g_autofree char *folder = g_canonicalize_filename(*given, repository->top);
        g_autofree char *prefix = g_strconcat(folder, "/", NULL);
        if (**given && g_ascii_strncasecmp(absolute, prefix, strlen(prefix)) == 0)
            return true;
    }
    return false;
}

bool apply_check_hazards(const Repository *repository, const Changeset *changes, GPtrArray *hazards,
                         GError **error)
{
    g_autofree char *lines =
        git_line(&repository->user, ARGV("config", "--path", "--get-all", "core.hooksPath"), error);
    if (!lines || !find_ignored(repository, changes, hazards, error))
        return false;
    g_auto(GStrv) hook_folders = g_strsplit(lines, "\n", -1);
    FOR_EACH_NODE (node, changes->files) {
        const FileChange *change = g_tree_node_value(node);
        if (!change->after.mode)
            continue;
        if (is_hook(repository, hook_folders, change->path))
            g_ptr_array_add(hazards, g_strdup_printf("%s is in your core.hooksPath", change->path));
        else if (is_in_bare_repository(repository, changes, change->path))
            g_ptr_array_add(hazards, g_strdup_printf("%s is in a bare repository", change->path));
    }
    return hazards->len == 0 ||
           fail(error, ERROR_FORBIDDEN,
                "nothing was changed: such files can run unseen; read them, then give --trust");
}
