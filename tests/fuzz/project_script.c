#include "project_script.h"

#include "base/file.h"
#include "client/project/apply.h"
#include "client/project/guest.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LINES_MAX 24
#define PATH_MAX_SIZE 300
#define SENT_TREE "5555555555555555555555555555555555555555"

enum {
    IN_BASE = 1,
    IN_WORK = 2,
    IN_SENT = 4,
};

static struct {
    char *scratch;
    GString *base, *sent; /* as `git ls-tree` prints them */
    json_t *blobs;        /* the contents, by id */
    char *index;          /* the last input of `git update-index` */
} run;

static char *blob_id(const char *contents)
{
    g_autoptr(GString) object = g_string_new(NULL);
    g_string_printf(object, "blob %zu%c%s", strlen(contents), '\0', contents);
    return g_compute_checksum_for_string(G_CHECKSUM_SHA1, object->str, (gssize)object->len);
}

/* Only where nothing is. */
static bool make_file(const char *path, mode_t mode, const char *contents)
{
    return S_ISLNK(mode) ? symlink(contents, path) == 0
                         : file_write(path, contents, strlen(contents), mode & ACCESSPERMS, NULL);
}

/* Unless the path is not clean, or something is in its way. */
static void make_work_file(const char *top, const char *path, mode_t mode, const char *contents)
{
    g_auto(GStrv) parts = g_strsplit(path, "/", -1);
    g_autoptr(GString) place = g_string_new(top);
    for (char **part = parts; *part && strspn(*part, ".") < strlen(*part); part++) {
        g_string_append_printf(place, "/%s", *part);
        struct stat status;
        bool is_there = lstat(place->str, &status) == 0;
        if (is_there ? !S_ISDIR(status.st_mode) : part[1] && mkdir(place->str, S_IRWXU) < 0)
            return;
        if (!is_there && !part[1])
            make_file(place->str, mode, contents);
    }
}

static void add_line(const char *top, const char *line)
{
    g_auto(GStrv) words = g_strsplit(line, " ", 4);
    if (g_strv_length(words) < 3 || !*words[2] || strlen(words[2]) > PATH_MAX_SIZE)
        return;
    const char *contents = words[3] && *words[3] ? words[3] : "text";
    mode_t mode = S_IFREG | (*words[1] == 'x' ? 0755 : 0644);
    if (*words[1] == 'l')
        mode = S_IFLNK;
    g_autofree char *id = blob_id(contents);
    json_object_set_new(run.blobs, id, json_string_nocheck(contents));
    g_autofree char *entry =
        g_strdup_printf("%o blob %s %7zu\t%s", mode, id, strlen(contents), words[2]);
    if (*words[0] & IN_BASE)
        g_string_append_len(run.base, entry, (gssize)strlen(entry) + 1);
    if (*words[0] & IN_SENT)
        g_string_append_len(run.sent, entry, (gssize)strlen(entry) + 1);
    if (*words[0] & IN_WORK)
        make_work_file(top, words[2], mode, contents);
}

FUZZ_REPLACE(guest_script_run);
bool replaced_guest_script_run(G_GNUC_UNUSED const Project *project,
                               G_GNUC_UNUSED const char *directory,
                               G_GNUC_UNUSED const char *const *arguments, int fd, GError **error)
{
    return file_write_all(fd, SENT_TREE "\n", sizeof SENT_TREE, error);
}

FUZZ_REPLACE(git_line);
char *replaced_git_line(G_GNUC_UNUSED const Git *git, G_GNUC_UNUSED const char *const *arguments,
                        G_GNUC_UNUSED GError **error)
{
    return g_strdup("tree");
}

FUZZ_REPLACE(git_run);
GString *replaced_git_run(G_GNUC_UNUSED const Git *git, const char *const *arguments,
                          G_GNUC_UNUSED const GitStreams *streams, G_GNUC_UNUSED GError **error)
{
    if (!g_str_equal(arguments[0], "ls-tree"))
        return g_string_new(g_strv_contains(arguments, "core.hooksPath") ? "hooks" : "");
    const GString *listing = g_str_equal(arguments[2], SENT_TREE) ? run.sent : run.base;
    return g_string_new_len(listing->str, (gssize)listing->len);
}

FUZZ_REPLACE(git_do);
bool replaced_git_do(const Git *git, const char *const *arguments, const GitStreams *streams,
                     GError **error)
{
    if (g_str_equal(arguments[0], "update-index")) {
        g_free(run.index);
        run.index = g_strdup(streams->input->str);
    }
    if (!g_strv_contains(arguments, "checkout-index"))
        return true;
    g_auto(GStrv) words = g_strsplit_set(run.index, " \t\n", -1);
    for (char **word = words; word[0] && word[1]; word += 3) {
        g_assert_true(g_str_has_prefix(word[2], "new-") && !strchr(word[2], '/'));
        g_autofree char *path = path_join(git->directory, word[2]);
        if (!make_file(path, (mode_t)strtoul(word[0], NULL, 8),
                       json_get_string(run.blobs, word[1])))
            return fail_errno(error, "git");
    }
    return true;
}

/* The applier changes only folders that it has opened so. */
FUZZ_REPLACE(openat64);
int replaced_openat64(int folder, const char *name, int flags, ...)
{
    fuzz_assert_in_scratch(run.scratch, folder, name);
    g_assert_true((flags & O_NOFOLLOW) && !(flags & O_CREAT));
    return (int)syscall(SYS_openat, folder, name, flags);
}

static json_t *describe(mode_t mode, const char *id)
{
    return mode ? json_sprintf("%o %s", mode, id) : NULL;
}

/* Adds each file and link below `folder` to `files`, by its path. */
static void list_files(const char *top, const char *folder, json_t *files)
{
    g_autofree char *absolute = path_join(top, folder);
    g_auto(GStrv) names = directory_list(absolute);
    for (char **name = names; *name; name++) {
        g_autofree char *path = path_join(folder, *name);
        g_autofree char *place = path_join(top, path);
        struct stat status;
        g_assert_cmpint(lstat(place, &status), ==, 0);
        if (S_ISDIR(status.st_mode)) {
            list_files(top, path, files);
            continue;
        }
        bool is_link = S_ISLNK(status.st_mode);
        g_autofree char *contents =
            is_link ? g_file_read_link(place, NULL) : file_read(place, SIZE_MAX / 2, NULL, NULL);
        g_autofree char *id = blob_id(contents);
        mode_t plain = S_IFREG | (status.st_mode & S_IXUSR ? 0755 : 0644);
        json_object_set_new_nocheck(files, path, describe(is_link ? S_IFLNK : plain, id));
    }
}

/* What `files` must become. False if that would cost the user an edit. */
static bool foresee(const Changeset *changes, json_t *files)
{
    bool is_harmless = true;
    FOR_EACH_NODE (node, changes->files) {
        const FileChange *change = g_tree_node_value(node);
        auto_json json_t *before = describe(change->before.mode, change->before.id);
        auto_json json_t *after = describe(change->after.mode, change->after.id);
        const json_t *now = json_object_get(files, change->path);
        is_harmless &= !now || json_equal(now, before) || json_equal(now, after);
        if (after)
            json_object_set_nocheck(files, change->path, after);
        else
            json_object_del(files, change->path);
    }
    return is_harmless;
}

static void check_hazards(const Repository *repository, const Changeset *changes)
{
    g_autoptr(GPtrArray) hazards = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GError) error = NULL;
    bool is_safe = fuzz_outcome(apply_check_hazards(repository, changes, hazards, &error), &error);
    FOR_EACH_NODE (node, changes->files) {
        const FileChange *change = g_tree_node_value(node);
        g_autofree char *enclosed = g_strconcat("/", change->path, "/", NULL);
        g_assert_null(strcasestr(enclosed, "/.git/"));
        g_assert_false(is_safe && change->after.mode && g_str_has_prefix(enclosed, "/hooks/"));
    }
}

/* All of the changes are made, or none. */
static void apply(Repository *repository)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(Changeset) changes = changeset_fetch(&(Project){repository, "base"}, true, &error);
    if (!fuzz_outcome(changes, &error))
        return;
    check_hazards(repository, changes);
    auto_json json_t *before = json_object();
    list_files(repository->top, "", before);
    auto_json json_t *foreseen = json_copy(before);
    bool is_harmless = foresee(changes, foreseen);
    g_autoptr(GPtrArray) conflicts = g_ptr_array_new_with_free_func(g_free);
    bool is_done =
        fuzz_outcome(apply_to_working_tree(repository, changes, conflicts, &error), &error);
    auto_json json_t *after = json_object();
    list_files(repository->top, "", after);
    g_assert_true(is_harmless || !is_done);
    g_assert_true(json_equal(after, is_done ? foreseen : before));
}

void project_script_apply(FuzzInput input)
{
    g_autofree char *made = g_dir_make_tmp("space-fuzz-XXXXXX", NULL);
    g_autofree char *scratch = realpath(made, NULL);
    g_assert_nonnull(run.scratch = scratch);
    g_autofree char *top = path_join(scratch, "top");
    g_autofree char *git_dir = path_join(top, ".git");
    g_assert_true(directory_make(top, S_IRWXU, NULL));
    g_autoptr(GString) base = run.base = g_string_new(NULL);
    g_autoptr(GString) sent = run.sent = g_string_new(NULL);
    auto_json json_t *blobs = run.blobs = json_object();
    g_autofree char *text = fuzz_take_text(&input);
    g_auto(GStrv) lines = g_strsplit(text, "\n", -1);
    for (size_t i = 0; lines[i] && i < LINES_MAX; i++)
        add_line(top, lines[i]);
    Git git = {{geteuid(), getegid()}, top, scratch};
    apply(&(Repository){top, git_dir, git_dir, "sha1", git, git});
    g_assert_true(tree_remove(scratch, NULL));
}
