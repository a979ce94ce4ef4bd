/* Changes that could run on this machine without the user's having started or even seen them. */
#include "base/file.h"
#include "client/project/apply.h"

#include <stdlib.h>

static bool is_ignore_file(const char *path)
{
    return g_str_equal(path, ".gitignore") || g_str_has_suffix(path, "/.gitignore");
}

/* The new files and the changed .gitignore files. git reads a .gitignore from the index if it is
 * marked skip-worktree and is not in the working tree. */
static bool write_index(const Repository *repository, const Changeset *changes, const char *index,
                        GError **error)
{
    g_autoptr(GString) entries = g_string_new(NULL);
    g_autoptr(GString) rules = g_string_new(NULL);
    FOR_EACH_NODE (node, changes->files) {
        const FileChange *change = g_tree_node_value(node);
        bool has_rules = change->after.mode && is_ignore_file(change->path);
        if (!change->before.mode || has_rules)
            g_string_append_printf(entries, "%o %s\t%s%c", change->after.mode, change->after.id,
                                   change->path, '\0');
        if (has_rules)
            g_string_append_printf(rules, "%s%c", change->path, '\0');
    }
    return git_do(&repository->scratch, ARGV("update-index", "-z", "--index-info"),
                  &(GitStreams){entries, .index = index}, error) &&
           git_do(&repository->scratch,
                  ARGV("--work-tree=.", "update-index", "-z", "--skip-worktree", "--stdin"),
                  &(GitStreams){rules, .index = index}, error);
}

/* The guest decides what its own git ignores. Here such a file would be missing from `git status`,
 * and a .venv or a node_modules is full of code that runs. The rules are those that the user has,
 * and those that come with the changes. */
static bool find_ignored(const Repository *repository, const Changeset *changes, GPtrArray *hazards,
                         GError **error)
{
    SCOPE_AS_OWNER(repository->user.owner);
    g_autofree char *index = path_join(repository->scratch.scratch, "added");
    g_autofree char *empty = path_join(repository->scratch.scratch, "empty");
    if (!write_index(repository, changes, index, error) || !directory_make(empty, 0700, error))
        return false;
    Git coming = repository->scratch;
    coming.directory = empty;
    const GitStreams streams = {.index = index};
    g_autoptr(GString) ignored =
        git_run(&repository->user, ARGV("ls-files", "-zci", "--exclude-standard"), &streams, error);
    g_autoptr(GString) more = ignored ? git_run(&coming,
                                                ARGV("--work-tree=.", "ls-files", "-zci",
                                                     "--exclude-per-directory=.gitignore"),
                                                &streams, error)
                                      : NULL;
    if (!more)
        return false;
    g_string_append_len(ignored, more->str, (gssize)more->len);
    g_autoptr(GHashTable) seen = g_hash_table_new(g_str_hash, g_str_equal);
    FOR_EACH_RECORD (path, ignored) {
        const FileChange *change = g_tree_lookup(changes->files, path);
        if (change && !change->before.mode && g_hash_table_add(seen, path))
            g_ptr_array_add(hazards, g_strdup_printf("%s is new, and git would ignore it", path));
    }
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

/* As it is written, and as its links lead. Each ends in a slash. */
static void add_place(GPtrArray *places, const char *path, const char *relative_to)
{
    g_autofree char *written = g_canonicalize_filename(path, relative_to);
    g_autofree char *real = realpath(written, NULL);
    g_ptr_array_add(places, g_strconcat(written, "/", NULL));
    if (real)
        g_ptr_array_add(places, g_strconcat(real, "/", NULL));
}

static void add_hook_folder(GPtrArray *places, const char *path, const char *relative_to)
{
    g_autofree char *folder = g_canonicalize_filename(path, relative_to);
    add_place(places, folder, NULL);
    g_auto(GStrv) names = directory_list(folder);
    for (char **name = names; *name; name++)
        add_place(places, *name, folder);
}

/* The files that git reads settings from, or would if they were there. */
static void add_settings(GPtrArray *places, const GString *listing, const char *top)
{
    const char *origin = NULL;
    /* Each origin is followed by "<key>\n<value>". */
    FOR_EACH_RECORD (record, listing) {
        if (!origin) {
            origin = record;
            continue;
        }
        const char *value = strstr(record, ".path\n");
        if (g_str_has_prefix(origin, "file:")) {
            g_autofree char *file = g_canonicalize_filename(origin + strlen("file:"), top);
            g_autofree char *folder = g_path_get_dirname(file);
            add_place(places, file, NULL);
            if (value && g_str_has_prefix(record, "include"))
                add_place(places, value + strlen(".path\n"), folder);
        }
        origin = NULL;
    }
}

/* Where the user's git finds its hooks and settings, which may be in the working tree. */
static GPtrArray *find_obeyed_places(const Repository *repository, GError **error)
{
    SCOPE_AS_OWNER(repository->user.owner);
    const Git *git = &repository->user;
    g_autoptr(GString) hook_folders =
        git_run(git, ARGV("config", "-z", "--path", "--get-all", "core.hooksPath"), NULL, error);
    g_autoptr(GString) settings =
        hook_folders ? git_run(git, ARGV("config", "-z", "--list", "--show-origin"), NULL, error)
                     : NULL;
    if (!settings)
        return NULL;
    GPtrArray *places = g_ptr_array_new_with_free_func(g_free);
    add_hook_folder(places, "hooks", repository->common_dir);
    FOR_EACH_RECORD (folder, hook_folders)
        if (*folder)
            add_hook_folder(places, folder, repository->top);
    add_settings(places, settings, repository->top);
    return places;
}

/* Also if it is above such a place, since it may be a link. */
static bool is_obeyed(const Repository *repository, const GPtrArray *places, const char *path)
{
    g_autofree char *absolute = path_join(repository->top, path, "/");
    size_t length = strlen(absolute);
    for (guint i = 0; i < places->len; i++)
        if (g_ascii_strncasecmp(absolute, places->pdata[i],
                                MIN(length, strlen(places->pdata[i]))) == 0)
            return true;
    return false;
}

bool apply_check_hazards(const Repository *repository, const Changeset *changes, GPtrArray *hazards,
                         GError **error)
{
    g_autoptr(GPtrArray) places = find_obeyed_places(repository, error);
    if (!places || !find_ignored(repository, changes, hazards, error))
        return false;
    FOR_EACH_NODE (node, changes->files) {
        const FileChange *change = g_tree_node_value(node);
        if (!change->after.mode)
            continue;
        if (is_obeyed(repository, places, change->path))
            g_ptr_array_add(hazards,
                            g_strdup_printf("%s is a hook or a setting of your git", change->path));
        else if (is_in_bare_repository(repository, changes, change->path))
            g_ptr_array_add(hazards, g_strdup_printf("%s is in a bare repository", change->path));
    }
    return hazards->len == 0 ||
           fail(error, ERROR_FORBIDDEN,
                "nothing was changed: such files can run unseen; read them, then give --trust");
}
