#include "client/project/repository.h"

#include "base/file.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

void repository_free(Repository *repository)
{
    if (!repository)
        return;
    git_scratch_remove(repository->user.owner, repository->scratch.scratch);
    g_free((char *)repository->scratch.scratch);
    g_free(repository->top);
    g_free(repository->git_dir);
    g_free(repository->common_dir);
    g_free(repository->object_format);
    g_free(repository);
}

static bool locate(Repository *repository, GError **error)
{
    g_autofree char *answer =
        git_line(&repository->user,
                 ARGV("rev-parse", "--path-format=absolute", "--show-toplevel", "--git-dir",
                      "--git-common-dir", "--show-object-format"),
                 error);
    if (!answer)
        return fail_prefix(error, "%s must be a git repository (`git init` makes it one)",
                           repository->top);
    g_auto(GStrv) lines = g_strsplit(answer, "\n", -1);
    if (g_strv_length(lines) != 4)
        return fail(error, ERROR_PRECONDITION,
                    "a project needs git 2.36 or later, and a path with no line break");
    if (!g_str_equal(lines[0], repository->top))
        return fail(error, ERROR_INVALID,
                    "%s is only a part of the repository %s, whose history holds the rest too: "
                    "name the whole repository, or use `space run --copy`",
                    repository->top, lines[0]);
    repository->git_dir = g_strdup(lines[1]);
    repository->common_dir = g_strdup(lines[2]);
    repository->object_format = g_strdup(lines[3]);
    return true;
}

static bool make_scratch(Repository *repository, GError **error)
{
    Owner owner = repository->user.owner;
    SCOPE_AS_OWNER(owner);
    const char *scratch = git_scratch_new(owner, repository->object_format, error);
    repository->scratch = (Git){owner, repository->top, scratch};
    if (!scratch)
        return false;
    g_autofree char *alternates = path_join(scratch, "objects/info/alternates");
    g_autofree char *objects = path_join(repository->common_dir, "objects\n");
    g_autofree char *own_shallow = path_join(scratch, "shallow");
    g_autofree char *shallow = path_join(repository->common_dir, "shallow");
    return file_write(alternates, objects, strlen(objects), 0644, error) &&
           (!file_exists(shallow) || symlink(shallow, own_shallow) == 0 ||
            fail_errno(error, "cannot make %s", own_shallow));
}

Repository *repository_open(const char *directory, GError **error)
{
    g_autoptr(Repository) repository = g_new0(Repository, 1);
    if (!owner_find(directory, &repository->user.owner, error))
        return NULL;
    repository->user.directory = repository->top = realpath(directory, NULL);
    return (repository->top || fail_errno(error, "cannot open %s", directory)) &&
                   locate(repository, error) && make_scratch(repository, error)
               ? g_steal_pointer(&repository)
               : NULL;
}

bool repository_owns_path(const Repository *repository, const char *path)
{
    g_autofree char *enclosed = g_strconcat("/", path, "/", NULL);
    g_autofree char *absolute = path_join(repository->top, enclosed);
    g_autofree char *git_dir = g_strconcat(repository->git_dir, "/", NULL);
    g_autofree char *common_dir = g_strconcat(repository->common_dir, "/", NULL);
    /* A linked worktree may itself lie in the common folder. */
    bool is_inside = g_str_has_prefix(repository->top, common_dir);
    return strcasestr(enclosed, "/.git/") ||
           g_ascii_strncasecmp(absolute, git_dir, strlen(git_dir)) == 0 ||
           (!is_inside && g_ascii_strncasecmp(absolute, common_dir, strlen(common_dir)) == 0);
}

GChecksumType repository_checksum_type(const Repository *repository)
{
    return g_str_equal(repository->object_format, "sha1") ? G_CHECKSUM_SHA1 : G_CHECKSUM_SHA256;
}

bool repository_is_object_id(const Repository *repository, const char *text)
{
    size_t length = 2 * (size_t)g_checksum_type_get_length(repository_checksum_type(repository));
    return text && strspn(text, "0123456789abcdef") == length && !text[length];
}

int repository_scratch_file(const Repository *repository, const char *name, GError **error)
{
    SCOPE_AS_OWNER(repository->user.owner);
    g_autofree char *path = path_join(repository->scratch.scratch, name);
    return file_open(path, O_RDWR | O_CREAT | O_EXCL, 0600, error);
}
