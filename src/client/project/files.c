#include "client/project/files.h"

#include "base/file.h"

#include <fts.h>
#include <stdlib.h>
#include <sys/stat.h>

#define GITLINK "160000 "

void working_files_done(WorkingFiles *files)
{
    GString *all[] = {files->paths, files->staged, files->unwatched};
    for (size_t i = 0; i < G_N_ELEMENTS(all); i++)
        if (all[i])
            g_string_free(all[i], true);
}

static bool has_member(const char *directory, const char *name)
{
    g_autofree char *path = path_join(directory, name);
    return file_exists(path);
}

static void add_record(GString *records, const char *text)
{
    g_string_append_len(records, text, (gssize)strlen(text) + 1);
}

/* A tracked folder may have been replaced by a link, whose files are not the project's. */
static bool has_link_above(const char *path, char **last_checked)
{
    g_autofree char *parent = g_path_get_dirname(path);
    if (g_strcmp0(parent, *last_checked) == 0)
        return false;
    g_free(*last_checked);
    *last_checked = realpath(parent, NULL);
    return g_strcmp0(parent, *last_checked) != 0;
}

typedef struct {
    const Repository *repository;
    WorkingFiles *files;
    GQueue nested; /* the repositories still to list, as paths from the top */
    char *last_checked;
} Lister;

static void add_path(Lister *lister, const char *prefix, const char *name, bool may_be_repository)
{
    g_autofree char *path = path_join(prefix, name);
    g_autofree char *absolute = g_canonicalize_filename(path, lister->repository->top);
    struct stat status;
    if (repository_owns_path(lister->repository, path) || lstat(absolute, &status) < 0 ||
        has_link_above(absolute, &lister->last_checked))
        return;
    if (S_ISREG(status.st_mode) || S_ISLNK(status.st_mode))
        add_record(lister->files->paths, path);
    else if (may_be_repository && has_member(absolute, ".git"))
        g_queue_push_tail(&lister->nested, g_steal_pointer(&path));
}

static bool list_repository(Lister *lister, const char *prefix, GError **error)
{
    g_autofree char *directory = path_join(lister->repository->top, prefix);
    Git git = {lister->repository->user.owner, directory};
    g_autoptr(GString) tracked =
        git_run(&git, ARGV("--git-dir=.git", "ls-files", "-zsv"), NULL, error);
    g_autoptr(GString) others =
        tracked ? git_run(&git, ARGV("--git-dir=.git", "ls-files", "-zo", "--exclude-standard"),
                          NULL, error)
                : NULL;
    if (!others)
        return false;
    /* A tag, a space, then "<mode> <id> <stage>\t<path>". */
    FOR_EACH_RECORD (record, tracked) {
        const char *entry = record + 2;
        const char *name = strchr(entry, '\t') + 1;
        bool is_gitlink = g_str_has_prefix(entry, GITLINK);
        if (name[-2] != '0')
            return fail(error, ERROR_PRECONDITION, "%s has a merge conflict; resolve it first",
                        name);
        if (!*prefix)
            add_record(lister->files->staged, entry);
        if (record[0] == 'H' || is_gitlink)
            add_path(lister, prefix, name, is_gitlink);
        else if (!*prefix)
            add_record(lister->files->unwatched, entry);
    }
    FOR_EACH_RECORD (name, others)
        add_path(lister, prefix, name, true);
    return true;
}

bool working_files_list(const Repository *repository, WorkingFiles *ret, GError **error)
{
    SCOPE_AS_OWNER(repository->user.owner);
    *ret = (WorkingFiles){g_string_new(NULL), g_string_new(NULL), g_string_new(NULL)};
    Lister lister = {repository, ret};
    bool is_good = list_repository(&lister, "", error);
    while (is_good && lister.nested.length > 0) {
        g_autofree char *prefix = g_queue_pop_head(&lister.nested);
        is_good = list_repository(&lister, prefix, error) || fail_prefix(error, "%s", prefix);
    }
    g_queue_clear_full(&lister.nested, g_free);
    g_free(lister.last_checked);
    return is_good;
}

static bool is_in_repository(const char *directory)
{
    g_autofree char *parent = g_path_get_dirname(directory);
    return has_member(directory, ".git") ||
           (!g_str_equal(parent, directory) && is_in_repository(parent));
}

static GString *ask_what_is_ignored(const Git *git, GError **error)
{
    const char *words[] = {"--work-tree=.",      "ls-files",    "-zoi",
                           "--exclude-standard", "--directory", NULL};
    const char *const *listing = git->scratch ? words : words + 1;
    g_autoptr(GString) names = git_run(git, listing, NULL, error);
    if (!names || !g_str_equal(names->str, "./"))
        return g_steal_pointer(&names);
    /* That stands for all that is in the folder, which we need by name. */
    words[G_N_ELEMENTS(words) - 2] = NULL;
    return git_run(git, listing, NULL, error);
}

static bool add_ignored(GHashTable *ignored, const char *directory, const char *prefix,
                        GError **error)
{
    Git git = {.directory = directory};
    if (!owner_find(directory, &git.owner, error))
        return false;
    /* Whoever names an ignored folder means what is in it, so only its own rules count. */
    bool is_in_git =
        has_member(directory, ".git") ||
        (is_in_repository(directory) && !git_do(&git, ARGV("check-ignore", "-q", "."), NULL, NULL));
    g_autofree char *scratch = NULL;
    if (!is_in_git && !(scratch = git_scratch_new(git.owner, "sha1", error)))
        return false;
    git.scratch = scratch;
    g_autoptr(GString) names = ask_what_is_ignored(&git, error);
    git_scratch_remove(git.owner, scratch);
    if (!names)
        return false;
    FOR_EACH_RECORD (name, names) {
        g_autofree char *bare = g_strndup(name, strlen(name) - g_str_has_suffix(name, "/"));
        g_hash_table_add(ignored, path_join(prefix, bare));
    }
    return true;
}

GHashTable *ignored_files_list(const char *directory, GError **error)
{
    g_autoptr(GHashTable) ignored = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autofree char *top = realpath(directory, NULL);
    FTS *tree = top ? fts_open((char *[]){top, NULL}, FTS_PHYSICAL | FTS_NOCHDIR, NULL) : NULL;
    bool is_good = tree || fail_errno(error, "cannot read %s", directory);
    /* fts_number tells that git has been asked about the folder, or about one above it. */
    for (FTSENT *file = NULL; is_good && (file = fts_read(tree));) {
        if (file->fts_info != FTS_D)
            continue;
        const char *path = file->fts_path + strlen(top);
        path += *path == '/';
        if (g_hash_table_contains(ignored, path) || g_str_equal(file->fts_name, ".git")) {
            fts_set(tree, file, FTS_SKIP);
            continue;
        }
        bool is_covered = file->fts_level > 0 && file->fts_parent->fts_number;
        bool asks = has_member(file->fts_path, ".git") ||
                    (!is_covered && has_member(file->fts_path, ".gitignore")) ||
                    (file->fts_level == 0 && is_in_repository(top));
        file->fts_number = is_covered || asks;
        is_good = !asks || add_ignored(ignored, file->fts_path, path, error);
    }
    g_clear_pointer(&tree, fts_close);
    return is_good ? g_steal_pointer(&ignored) : NULL;
}
