#include "client/project/git.h"

#include "base/cleanup.h"
#include "base/file.h"

#include <grp.h>
#include <pwd.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

#define OUTPUT_BYTES_MAX (128 << 20)
#define CPU_SECONDS_MAX 900
#define ALLOCATION_MAX "2g"
#define COMPLAINT_BYTES_MAX 1000
#define RAW_ATTRIBUTES "* -filter -text -ident !eol !working-tree-encoding !diff\n"

bool owner_find(const char *directory, Owner *ret, GError **error)
{
    struct stat status;
    if (stat(directory, &status) < 0)
        return fail_errno(error, "cannot open %s", directory);
    if (!S_ISDIR(status.st_mode))
        return fail(error, ERROR_INVALID, "%s is not a directory", directory);
    const struct passwd *account = getpwuid(status.st_uid);
    *ret = (Owner){status.st_uid, account ? account->pw_gid : status.st_gid};
    return true;
}

SavedRights owner_enter(Owner owner)
{
    if (geteuid() != 0 || owner.uid == 0)
        return (SavedRights){0};
    SavedRights saved = {g_array_new(false, true, sizeof(gid_t)), getegid()};
    g_array_set_size(saved.groups, (guint)getgroups(0, NULL));
    const struct passwd *account = getpwuid(owner.uid);
    if (getgroups((int)saved.groups->len, (gid_t *)saved.groups->data) < 0 ||
        (account ? initgroups(account->pw_name, owner.gid) : setgroups(0, NULL)) < 0 ||
        setegid(owner.gid) < 0 || seteuid(owner.uid) < 0)
        g_error("cannot act as the user %u: %s", owner.uid, g_strerror(errno));
    return saved;
}

void owner_leave(SavedRights *saved)
{
    g_autoptr(GArray) groups = saved->groups;
    if (groups && (seteuid(0) < 0 || setegid(saved->gid) < 0 ||
                   setgroups(groups->len, (gid_t *)groups->data) < 0))
        g_error("cannot become root again: %s", g_strerror(errno));
}

/* The caller's GIT_DIR and the like, as inside a hook, must not aim git elsewhere. */
static char **make_environment(const Git *git, const char *index)
{
    char **variables = g_get_environ();
    g_auto(GStrv) names = g_listenv();
    for (char **name = names; *name; name++)
        if (g_str_has_prefix(*name, "GIT_") &&
            (git->scratch || !g_str_has_prefix(*name, "GIT_CONFIG_")))
            variables = g_environ_unsetenv(variables, *name);
    if (geteuid() != getuid()) {
        const struct passwd *account = getpwuid(geteuid());
        variables = g_environ_setenv(variables, "HOME", account ? account->pw_dir : "/", true);
        variables = g_environ_unsetenv(variables, "XDG_CONFIG_HOME");
    }
    if (git->scratch) {
        variables = g_environ_setenv(variables, "GIT_DIR", git->scratch, true);
        variables = g_environ_setenv(variables, "GIT_CONFIG_GLOBAL", "/dev/null", true);
        variables = g_environ_setenv(variables, "GIT_CONFIG_NOSYSTEM", "1", true);
        variables = g_environ_setenv(variables, "GIT_ALLOC_LIMIT", ALLOCATION_MAX, true);
    }
    return index ? g_environ_setenv(variables, "GIT_INDEX_FILE", index, true) : variables;
}

static void prepare_child(void *data)
{
    const Git *git = data;
    tool_restore_signals(NULL);
    if (git->scratch)
        setrlimit(RLIMIT_CPU, &(struct rlimit){CPU_SECONDS_MAX, CPU_SECONDS_MAX});
    if (setresgid(getegid(), getegid(), getegid()) < 0 ||
        setresuid(geteuid(), geteuid(), geteuid()) < 0)
        _exit(1);
}

static int memory_file(const GString *contents, GError **error)
{
    auto_fd int fd = memfd_create("git", MFD_CLOEXEC);
    bool is_good = (fd >= 0 || fail_errno(error, "memfd_create")) &&
                   (!contents || file_write_all(fd, contents->str, contents->len, error));
    return is_good && lseek(fd, 0, SEEK_SET) == 0 ? g_steal_fd(&fd) : -1;
}

/* False if there is too much. */
static bool read_output(int fd, GString *output)
{
    char piece[65536];
    for (ssize_t count = 0; (count = TEMP_FAILURE_RETRY(read(fd, piece, sizeof piece))) > 0;)
        if (g_string_append_len(output, piece, count)->len > OUTPUT_BYTES_MAX)
            return false;
    return true;
}

static bool check_exit(int status, int complaints, GError **error)
{
    g_autoptr(GError) outcome = NULL;
    if (g_spawn_check_wait_status(status, &outcome))
        return true;
    char text[COMPLAINT_BYTES_MAX + 1] = "";
    bool has_text = pread(complaints, text, COMPLAINT_BYTES_MAX, 0) > 0;
    return fail(error, ERROR_PRECONDITION, "git: %s",
                has_text ? g_strdelimit(g_strstrip(text), "\n\t", ' ') : outcome->message);
}

GString *git_run(const Git *git, const char *const *arguments, const GitStreams *streams,
                 GError **error)
{
    const GitStreams chosen = streams ? *streams : (GitStreams){0};
    SCOPE_AS_OWNER(git->owner);
    g_autofree char *program = tool_find("git");
    if (!program) {
        error_set(error, ERROR_PRECONDITION, "`git` is not installed on this machine");
        return NULL;
    }
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    g_strv_builder_add_many(builder, program, "-c", "core.hooksPath=/dev/null", "-c",
                            "core.fsmonitor=false", "-c", "safe.bareRepository=explicit", NULL);
    g_strv_builder_addv(builder, (const char **)arguments);
    g_auto(GStrv) command = g_strv_builder_end(builder);
    g_auto(GStrv) variables = make_environment(git, chosen.index);

    auto_fd int input = memory_file(chosen.input, error);
    auto_fd int complaints = input < 0 ? -1 : memory_file(NULL, error);
    auto_fd int printed = -1;
    GPid pid = 0;
    if (complaints < 0 ||
        !g_spawn_async_with_pipes_and_fds(git->directory, (const char *const *)command,
                                          (const char *const *)variables, G_SPAWN_DO_NOT_REAP_CHILD,
                                          prepare_child, (void *)git, chosen.input_fd ?: input,
                                          chosen.output_fd ?: -1, complaints, NULL, NULL, 0, &pid,
                                          NULL, chosen.output_fd ? NULL : &printed, NULL, error))
        return NULL;
    g_autoptr(GString) output = g_string_new(NULL);
    bool fits = printed < 0 || read_output(printed, output);
    if (!fits)
        kill(pid, SIGKILL);
    int status = 0;
    TEMP_FAILURE_RETRY(waitpid(pid, &status, 0));
    if (!fits)
        error_set(error, ERROR_TOO_LARGE, "the list of files is over %d MiB",
                  OUTPUT_BYTES_MAX >> 20);
    return fits && check_exit(status, complaints, error) ? g_steal_pointer(&output) : NULL;
}

bool git_do(const Git *git, const char *const *arguments, const GitStreams *streams, GError **error)
{
    g_autoptr(GString) output = git_run(git, arguments, streams, error);
    return output != NULL;
}

char *git_line(const Git *git, const char *const *arguments, GError **error)
{
    g_autoptr(GString) output = git_run(git, arguments, NULL, error);
    return output ? g_strndup(output->str, output->len - g_str_has_suffix(output->str, "\n"))
                  : NULL;
}

char *git_scratch_new(Owner owner, const char *object_format, GError **error)
{
    SCOPE_AS_OWNER(owner);
    g_autofree char *made = g_dir_make_tmp("space-git-XXXXXX", error);
    if (!made)
        return NULL;
    g_autofree char *scratch = g_canonicalize_filename(made, NULL);
    g_autofree char *info = path_join(scratch, "info");
    g_autofree char *attributes = path_join(info, "attributes");
    if (git_do(&(Git){owner, scratch, scratch},
               ARGV("init", "--bare", "--template=", "--object-format", object_format), NULL,
               error) &&
        directory_make(info, 0755, error) &&
        file_write(attributes, RAW_ATTRIBUTES, strlen(RAW_ATTRIBUTES), 0644, error))
        return g_steal_pointer(&scratch);
    git_scratch_remove(owner, scratch);
    return NULL;
}

void git_scratch_remove(Owner owner, const char *scratch)
{
    SCOPE_AS_OWNER(owner);
    if (scratch)
        tree_remove(scratch, NULL);
}
