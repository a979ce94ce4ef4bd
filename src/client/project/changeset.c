#include "client/project/changeset.h"

#include "base/cleanup.h"
#include "client/project/guest.h"

#include <sys/stat.h>

#define CHANGED_GIB_MAX 8

void changeset_free(Changeset *changes)
{
    if (!changes)
        return;
    g_free(changes->since);
    g_free(changes->tree);
    g_tree_unref(changes->files);
    g_free(changes);
}

static void file_change_free(void *data)
{
    FileChange *change = data;
    g_free(change->path);
    g_free(change);
}

static int compare_paths(const void *one, const void *other, G_GNUC_UNUSED void *data)
{
    return strcmp(one, other);
}

static Changeset *changeset_new(const char *since, const char *tree)
{
    Changeset *changes = g_new(Changeset, 1);
    *changes = (Changeset){g_strdup(since), g_strdup(tree),
                           g_tree_new_full(compare_paths, NULL, NULL, file_change_free)};
    return changes;
}

bool file_version_equal(const FileVersion *one, const FileVersion *other)
{
    return one->mode == other->mode && g_str_equal(one->id, other->id);
}

/* The script answers with an object's id on a line, and a pack. */
static char *fetch(const Project *project, const char *verb, const char *since, const char *type,
                   GError **error)
{
    const Repository *repository = project->repository;
    const Git *git = &repository->scratch;
    bool has_head = project->head && git_do(git, ARGV("cat-file", "-e", project->head), NULL, NULL);
    auto_fd int fd = repository_scratch_file(repository, verb, error);
    if (fd < 0 || !guest_script_run(project, NULL, ARGV(verb, since, has_head ? project->head : ""),
                                    fd, error))
        return NULL;
    char line[OBJECT_ID_SIZE + 1] = "";
    ssize_t count = pread(fd, line, OBJECT_ID_SIZE, 0);
    g_autofree char *id = g_strndup(line, strcspn(line, "\n"));
    if (count < 0 || !repository_is_object_id(repository, id)) {
        error_set(error, ERROR_PROTOCOL, "the sandbox named no %s", type);
        return NULL;
    }
    lseek(fd, (off_t)strlen(id) + 1, SEEK_SET);
    /* --strict refuses a malformed object, a missing one, and each spelling of ".git" and "..". */
    g_autofree char *found =
        git_do(git, ARGV("index-pack", "--stdin", "--strict"), &(GitStreams){.input_fd = fd}, error)
            ? git_line(git, ARGV("cat-file", "-t", id), error)
            : NULL;
    if (found && g_str_equal(found, type))
        return g_steal_pointer(&id);
    if (found)
        error_set(error, ERROR_PROTOCOL, "it is a %s, not a %s", found, type);
    error_prefix(error, "what the sandbox sent is refused");
    return NULL;
}

/* Trees are listed too, so that the limit on git's output also ends a tree of endless empty ones.
 */
static bool read_tree(const Repository *repository, Changeset *changes, bool is_after,
                      GError **error)
{
    g_autoptr(GString) entries =
        git_run(&repository->scratch,
                ARGV("ls-tree", "-rtlz", is_after ? changes->tree : changes->since), NULL, error);
    if (!entries)
        return false;
    /* "<mode> <type> <id> <size>\t<path>" */
    FOR_EACH_RECORD (entry, entries) {
        char *rest = NULL;
        FileVersion version = {(mode_t)g_ascii_strtoull(entry, &rest, 8)};
        if (!g_str_has_prefix(rest, " blob "))
            continue;
        rest += strlen(" blob ");
        memcpy(version.id, rest, strcspn(rest, " "));
        version.size = g_ascii_strtoll(rest + strlen(version.id), NULL, 10);
        const char *path = strchr(rest, '\t') + 1;
        FileChange *change = g_tree_lookup(changes->files, path);
        if (!change) {
            change = g_new0(FileChange, 1);
            change->path = g_strdup(path);
            g_tree_insert(changes->files, change->path, change);
        }
        *(is_after ? &change->after : &change->before) = version;
        if (file_version_equal(&change->before, &change->after))
            g_tree_remove(changes->files, path);
    }
    return true;
}

static bool compare_trees(const Repository *repository, Changeset *changes, GError **error)
{
    if (!read_tree(repository, changes, false, error) ||
        !read_tree(repository, changes, true, error))
        return false;
    int64_t room = (int64_t)CHANGED_GIB_MAX << 30;
    FOR_EACH_NODE (node, changes->files) {
        const FileChange *change = g_tree_node_value(node);
        g_autofree char *enclosed = g_strconcat("/", change->path, "/", NULL);
        if (repository_owns_path(repository, change->path) || strstr(enclosed, "/../") ||
            strstr(enclosed, "/./") || strstr(enclosed, "//"))
            return fail(error, ERROR_FORBIDDEN,
                        "what the sandbox sent is refused: it may not write %s", change->path);
        if ((room -= change->after.size) < 0)
            return fail(error, ERROR_TOO_LARGE, "the changed files are over %d GiB",
                        CHANGED_GIB_MAX);
    }
    return true;
}

Changeset *changeset_fetch(const Project *project, bool is_from_start, GError **error)
{
    const char *since = project->applied && !is_from_start ? project->applied : project->base;
    g_autofree char *tree = fetch(project, "files", since, "tree", error);
    g_autoptr(Changeset) changes = tree ? changeset_new(since, tree) : NULL;
    return changes && compare_trees(project->repository, changes, error) ? g_steal_pointer(&changes)
                                                                         : NULL;
}

char *changeset_fetch_commit(const Project *project, GError **error)
{
    const Repository *repository = project->repository;
    g_autofree char *commit = fetch(project, "commits", project->base, "commit", error);
    if (!commit)
        return NULL;
    /* The branch may be checked out one day, so it gets the same checks as the files do. */
    g_autofree char *nothing =
        git_line(&repository->scratch, ARGV("hash-object", "-t", "tree", "--stdin"), error);
    g_autoptr(Changeset) changes = nothing ? changeset_new(nothing, commit) : NULL;
    return changes && compare_trees(repository, changes, error) ? g_steal_pointer(&commit) : NULL;
}

bool changeset_is_empty(const Project *project)
{
    auto_fd int fd = repository_scratch_file(project->repository, "status", NULL);
    char answer[8] = "";
    return fd >= 0 && guest_script_run(project, NULL, ARGV("status", project->base), fd, NULL) &&
           pread(fd, answer, sizeof answer - 1, 0) > 0 && g_str_equal(answer, "same\n");
}
