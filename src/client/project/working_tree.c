/* git's own checkout overwrites ignored files, and stops halfway when it fails. So git only writes
 * the new contents to a staging folder, under numbers, and the rest is done here:
 *
 * 1. Each path is compared with what it was when the sandbox got it. Nothing is written.
 * 2. Old files move to the staging folder, and are compared again there.
 * 3. New files move to their places, which must be free.
 * 4. Folders that the deletions have emptied go.
 *
 * Steps 2 to 4 keep a journal, and a failure undoes them. Each path is opened one folder at a time,
 * following no link. */
#include "base/cleanup.h"
#include "base/file.h"
#include "client/project/apply.h"

#include <fcntl.h>
#include <fts.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>

#define FOLDER_FLAGS (O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)

typedef enum {
    STEP_TOOK_FILE,
    STEP_PUT_FILE,
    STEP_REMOVED_FOLDER,
    STEP_MADE_FOLDER,
} StepKind;

typedef struct {
    StepKind kind;
    char *path;
    char staged[32]; /* a file's name in the staging folder */
    mode_t mode;     /* of a removed folder */
} Step;

typedef struct {
    const Repository *repository;
    GTree *files;
    int top, staging;
    GArray *journal;
} Applier;

static void step_clear(void *step)
{
    g_free(((Step *)step)->path);
}

static void record(const Applier *applier, Step step, const char *path)
{
    step.path = g_strdup(path);
    g_array_append_val(applier->journal, step);
}

static const char *leaf_of(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

/* Returns -1 with errno, and then *ret_stop, unless it is NULL, is the folder that failed. */
static int open_parent(const Applier *applier, const char *path, bool makes, char **ret_stop)
{
    auto_fd int folder = fcntl(applier->top, F_DUPFD_CLOEXEC, 0);
    for (const char *slash = path; folder >= 0 && (slash = strchr(slash, '/')); slash++) {
        g_autofree char *above = g_strndup(path, (size_t)(slash - path));
        if (makes && mkdirat(folder, leaf_of(above), ACCESSPERMS) == 0)
            record(applier, (Step){STEP_MADE_FOLDER}, above);
        auto_fd int outer = folder;
        folder = openat(outer, leaf_of(above), FOLDER_FLAGS);
        if (folder < 0 && ret_stop)
            *ret_stop = g_steal_pointer(&above);
    }
    return g_steal_fd(&folder);
}

static bool hash_contents(GChecksum *sum, int folder, const char *name, mode_t mode)
{
    guchar piece[65536];
    auto_fd int fd =
        S_ISREG(mode) ? openat(folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC) : -1;
    ssize_t count = 0;
    do {
        count = S_ISREG(mode) ? read(fd, piece, sizeof piece)
                              : readlinkat(folder, name, (char *)piece, sizeof piece);
        g_checksum_update(sum, piece, MAX(count, 0));
    } while (count > 0 && S_ISREG(mode));
    return count >= 0;
}

/* What is there, as git would name it. A folder or a device has a mode and no id. */
static bool examine(const Applier *applier, int folder, const char *name, FileVersion *ret)
{
    struct stat status;
    *ret = (FileVersion){0};
    if (fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT;
    ret->mode = status.st_mode & S_IFMT;
    if (S_ISREG(status.st_mode))
        ret->mode |= status.st_mode & S_IXUSR ? 0755 : 0644;
    else if (!S_ISLNK(status.st_mode))
        return true;
    g_autoptr(GChecksum) sum = g_checksum_new(repository_checksum_type(applier->repository));
    g_autofree char *header = g_strdup_printf("blob %jd", (intmax_t)status.st_size);
    g_checksum_update(sum, (guchar *)header, (gssize)strlen(header) + 1);
    if (!hash_contents(sum, folder, name, status.st_mode))
        return false;
    g_strlcpy(ret->id, g_checksum_get_string(sum), sizeof ret->id);
    return true;
}

static bool is_deleted(const Applier *applier, const char *path)
{
    const FileChange *change = g_tree_lookup(applier->files, path);
    return change && !change->after.mode;
}

/* Whether a file can take the folder's place once the deletions are done. */
static bool will_be_empty(const Applier *applier, const char *path)
{
    g_autofree char *absolute = path_join(applier->repository->top, path);
    FTS *tree = fts_open((char *[]){absolute, NULL}, FTS_PHYSICAL | FTS_NOCHDIR, NULL);
    bool is_empty = tree != NULL;
    for (const FTSENT *file = NULL; is_empty && (file = fts_read(tree));)
        is_empty = file->fts_info == FTS_D || file->fts_info == FTS_DP ||
                   is_deleted(applier, file->fts_path + strlen(absolute) - strlen(path));
    g_clear_pointer(&tree, fts_close);
    return is_empty;
}

static bool find_conflicts(const Applier *applier, GPtrArray *conflicts, GError **error)
{
    g_autoptr(GPtrArray) done = g_ptr_array_new();
    FOR_EACH_NODE (node, applier->files) {
        const FileChange *change = g_tree_node_value(node);
        g_autofree char *stop = NULL;
        auto_fd int folder = open_parent(applier, change->path, false, &stop);
        bool is_blocked = folder < 0 && errno == ENOTDIR;
        FileVersion now = {0};
        if (folder < 0 ? !is_blocked && errno != ENOENT
                       : !examine(applier, folder, leaf_of(change->path), &now))
            return fail_errno(error, "cannot read %s", change->path);
        if (S_ISDIR(now.mode) && (!change->after.mode || will_be_empty(applier, change->path)))
            now.mode = 0;
        if (file_version_equal(&now, &change->after))
            g_ptr_array_add(done, change->path);
        else if (!file_version_equal(&now, &change->before) ||
                 (is_blocked && !is_deleted(applier, stop)))
            g_ptr_array_add(conflicts, g_strdup(change->path));
    }
    for (guint i = 0; i < done->len; i++)
        g_tree_remove(applier->files, done->pdata[i]);
    return conflicts->len == 0 ||
           fail(error, ERROR_CONFLICT, "the sandbox's changes would overwrite yours");
}

static bool stage_new_files(const Applier *applier, const char *staging, GError **error)
{
    g_autoptr(GString) entries = g_string_new(NULL);
    int number = 0;
    FOR_EACH_NODE (node, applier->files) {
        const FileVersion *after = &((FileChange *)g_tree_node_value(node))->after;
        if (after->mode)
            g_string_append_printf(entries, "%o %s\tnew-%d\n", after->mode, after->id, number);
        number++;
    }
    Git git = applier->repository->scratch;
    git.directory = staging;
    return git_do(&git, ARGV("update-index", "--index-info"), &(GitStreams){entries}, error) &&
           git_do(&git, ARGV("--work-tree=.", "checkout-index", "--all"), NULL, error);
}

static bool move_to_free_name(int from, const char *old_name, int to, const char *new_name)
{
    int result = renameat2(from, old_name, to, new_name, RENAME_NOREPLACE);
    if (result == 0 || errno != EINVAL)
        return result == 0;
    /* NFS lacks that flag. */
    if (fstatat(to, new_name, &(struct stat){0}, AT_SYMLINK_NOFOLLOW) == 0)
        errno = EEXIST;
    else if (errno == ENOENT)
        return renameat(from, old_name, to, new_name) == 0;
    return false;
}

static bool take_old_file(const Applier *applier, const FileChange *change, int number,
                          GError **error)
{
    Step step = {STEP_TOOK_FILE};
    g_snprintf(step.staged, sizeof step.staged, "old-%d", number);
    auto_fd int folder = open_parent(applier, change->path, false, NULL);
    if (folder < 0 || renameat(folder, leaf_of(change->path), applier->staging, step.staged) < 0)
        return fail_errno(error, "cannot replace %s", change->path);
    record(applier, step, change->path);
    FileVersion taken;
    struct stat status;
    if (!examine(applier, applier->staging, step.staged, &taken) ||
        !file_version_equal(&taken, &change->before) ||
        fstatat(applier->staging, step.staged, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return fail(error, ERROR_CONFLICT, "%s was edited just now", change->path);
    if (!S_ISREG(change->before.mode) || !S_ISREG(change->after.mode))
        return true;
    /* A private file stays private. */
    mode_t mode = status.st_mode & ACCESSPERMS;
    if (change->before.mode != change->after.mode)
        mode = change->after.mode & S_IXUSR ? mode | (mode & 0444) >> 2 : mode & 0666;
    g_autofree char *successor = g_strdup_printf("new-%d", number);
    return fchmodat(applier->staging, successor, mode, 0) == 0 ||
           fail_errno(error, "cannot set the permissions of %s", change->path);
}

static bool remove_folder(const Applier *applier, const char *path)
{
    auto_fd int folder = open_parent(applier, path, false, NULL);
    struct stat status;
    if (folder < 0 || fstatat(folder, leaf_of(path), &status, AT_SYMLINK_NOFOLLOW) < 0 ||
        unlinkat(folder, leaf_of(path), AT_REMOVEDIR) < 0)
        return false;
    record(applier, (Step){STEP_REMOVED_FOLDER, .mode = status.st_mode}, path);
    return true;
}

static void remove_emptied_folders(const Applier *applier, const char *deleted)
{
    g_autofree char *path = g_strdup(deleted);
    for (char *slash = NULL; (slash = strrchr(path, '/'));) {
        *slash = '\0';
        if (!remove_folder(applier, path))
            return;
    }
}

/* Makes room for a file where there are only empty folders. */
static void remove_empty_tree(const Applier *applier, int folder, const char *path)
{
    auto_fd int inner = openat(folder, leaf_of(path), FOLDER_FLAGS);
    if (inner < 0)
        return;
    g_autofree char *absolute = path_join(applier->repository->top, path);
    g_auto(GStrv) names = directory_list(absolute);
    for (char **name = names; *name; name++) {
        g_autofree char *below = path_join(path, *name);
        remove_empty_tree(applier, inner, below);
    }
    remove_folder(applier, path);
}

static bool put_new_file(const Applier *applier, const char *path, int number, GError **error)
{
    Step step = {STEP_PUT_FILE};
    g_snprintf(step.staged, sizeof step.staged, "new-%d", number);
    auto_fd int folder = open_parent(applier, path, true, NULL);
    if (folder >= 0)
        remove_empty_tree(applier, folder, path);
    if (folder < 0 || !move_to_free_name(applier->staging, step.staged, folder, leaf_of(path)))
        return fail_errno(error, "cannot write %s", path);
    record(applier, step, path);
    return true;
}

static bool swap_files(const Applier *applier, GError **error)
{
    int number = 0;
    FOR_EACH_NODE (node, applier->files) {
        const FileChange *change = g_tree_node_value(node);
        if (change->before.mode && !take_old_file(applier, change, number, error))
            return false;
        number++;
    }
    number = 0;
    FOR_EACH_NODE (node, applier->files) {
        const FileChange *change = g_tree_node_value(node);
        if (change->after.mode && !put_new_file(applier, change->path, number, error))
            return false;
        number++;
    }
    FOR_EACH_NODE (node, applier->files)
        if (is_deleted(applier, g_tree_node_key(node)))
            remove_emptied_folders(applier, g_tree_node_key(node));
    return true;
}

static bool undo_step(const Applier *applier, const Step *step)
{
    auto_fd int folder = open_parent(applier, step->path, false, NULL);
    const char *leaf = leaf_of(step->path);
    switch (step->kind) {
    case STEP_TOOK_FILE:
        return move_to_free_name(applier->staging, step->staged, folder, leaf);
    case STEP_PUT_FILE:
        return renameat(folder, leaf, applier->staging, step->staged) == 0;
    case STEP_REMOVED_FOLDER:
        return mkdirat(folder, leaf, step->mode) == 0;
    default:
        return unlinkat(folder, leaf, AT_REMOVEDIR) == 0;
    }
}

static bool undo(const Applier *applier)
{
    bool is_whole = true;
    for (guint i = applier->journal->len; i-- > 0;)
        is_whole &= undo_step(applier, &g_array_index(applier->journal, Step, i));
    return is_whole;
}

static bool stage_and_swap(Applier *applier, GError **error)
{
    /* Inside the working tree, since a rename cannot leave its filesystem. */
    g_autofree char *path = path_join(applier->repository->top, ".space-apply-XXXXXX");
    if (!g_mkdtemp(path))
        return fail_errno(error, "cannot write in %s", applier->repository->top);
    auto_fd int staging = applier->staging = file_open(path, FOLDER_FLAGS, 0, error);
    bool is_good =
        staging >= 0 && stage_new_files(applier, path, error) && swap_files(applier, error);
    if (!is_good && !undo(applier))
        return fail_prefix(error, "not all could be undone, and the old files are in %s", path);
    tree_remove(path, NULL);
    return is_good || fail_prefix(error, "nothing was changed");
}

bool apply_to_working_tree(const Repository *repository, Changeset *changes, GPtrArray *conflicts,
                           GError **error)
{
    SCOPE_AS_OWNER(repository->user.owner);
    auto_fd int top = file_open(repository->top, FOLDER_FLAGS, 0, error);
    g_autoptr(GArray) journal = g_array_new(false, false, sizeof(Step));
    g_array_set_clear_func(journal, step_clear);
    Applier applier = {repository, changes->files, top, -1, journal};
    if (top < 0 || !find_conflicts(&applier, conflicts, error))
        return fail_prefix(error, "nothing was changed");
    /* Ctrl-C takes effect when the working tree is whole again. */
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    bool is_good = g_tree_nnodes(changes->files) == 0 || stage_and_swap(&applier, error);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return is_good;
}
