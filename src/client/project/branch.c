#include "base/cleanup.h"
#include "client/project/apply.h"

/* Returns its commit, or "" if there is no such branch. */
static char *check_branch(const Project *project, const char *name, const char *ref, GError **error)
{
    const Git *git = &project->repository->user;
    g_autofree char *meant = git_line(git, ARGV("check-ref-format", "--branch", name), NULL);
    if (g_strcmp0(meant, name) != 0) {
        error_set(error, ERROR_INVALID, "\"%s\" cannot be the name of a branch", name);
        return NULL;
    }
    g_autoptr(GString) worktrees =
        git_run(git, ARGV("worktree", "list", "--porcelain", "-z"), NULL, error);
    if (!worktrees)
        return NULL;
    FOR_EACH_RECORD (record, worktrees) {
        if (g_str_has_prefix(record, "branch ") && g_str_equal(record + strlen("branch "), ref)) {
            error_set(error, ERROR_CONFLICT, "the branch %s is checked out; name another", name);
            return NULL;
        }
    }
    g_autofree char *tip = git_line(git, ARGV("show-ref", "--verify", "--hash", ref), NULL);
    if (!tip || g_strcmp0(tip, project->branch_tip) == 0)
        return g_strdup(tip ?: "");
    error_set(error, ERROR_CONFLICT,
              "the branch %s exists, and is not as this sandbox last left it; name another", name);
    return NULL;
}

/* Only objects that the commit leads to, and that came from the sandbox. */
static bool import_objects(const Repository *repository, const char *commit, GError **error)
{
    g_autoptr(GString) wanted = g_string_append_c(g_string_new(commit), '\n');
    auto_fd int fd = repository_scratch_file(repository, "branch", error);
    return fd >= 0 &&
           git_do(&repository->scratch, ARGV("pack-objects", "-q", "--revs", "--local", "--stdout"),
                  &(GitStreams){wanted, .output_fd = fd}, error) &&
           lseek(fd, 0, SEEK_SET) == 0 &&
           git_do(&repository->user, ARGV("index-pack", "--stdin"), &(GitStreams){.input_fd = fd},
                  error);
}

bool apply_to_branch(Project *project, const char *name, GError **error)
{
    g_autofree char *ref = g_strconcat("refs/heads/", name, NULL);
    g_autofree char *old = check_branch(project, name, ref, error);
    g_autofree char *commit = old ? changeset_fetch_commit(project, error) : NULL;
    if (!commit || !import_objects(project->repository, commit, error) ||
        !git_do(&project->repository->user,
                ARGV("update-ref", "--no-deref", "-m", "space apply", ref, commit, old), NULL,
                error))
        return false;
    g_free(project->branch_tip);
    project->branch_tip = g_steal_pointer(&commit);
    return true;
}
