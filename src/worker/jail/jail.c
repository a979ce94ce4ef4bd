#include "worker/jail/jail.h"

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/thread.h"
#include "worker/jail/bundle.h"
#include "worker/jail/confine.h"
#include "worker/jail/output.h"
#include "worker/jail/syscall_filter.h"
#include "worker/state_dir.h"

#include <fcntl.h>
#include <inttypes.h>
#include <linux/sched.h>
#include <poll.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#define START_TIMEOUT SECONDS(60)
#define ATTACHED_FILES_MAX 8

static Jail *jail_new(const char *name)
{
    Jail *jail = g_new(Jail, 1);
    *jail = (Jail){g_strdup(name), .pid_fd = -1, .root_fd = -1, .output_fd = -1, .log_fd = -1};
    return jail;
}

static int open_in_proc(const Jail *jail, const char *name, int flags, GError **error)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/%s", jail->pid, name);
    auto_fd int fd = file_open(path, flags, 0, error);
    /* While it lives, the number is still its own. */
    if (fd >= 0 && jail_has_ended(jail)) {
        error_set(error, ERROR_NOT_FOUND, "the process has ended");
        return -1;
    }
    return g_steal_fd(&fd);
}

static bool await_exec(const Jail *jail, int report_fd, GError **error)
{
    uid_t uid = JAIL_UID(jail->pid);
    ConfineFailure failure = {0};
    (void)send(report_fd, &uid, sizeof uid, MSG_NOSIGNAL);
    if (deadline_wait_fd(deadline_in(START_TIMEOUT), report_fd, POLLIN) <= 0)
        return fail(error, ERROR_TIMEOUT, "the jail took too long to set up");
    ssize_t count = read(report_fd, &failure, sizeof failure);
    if (count == 0)
        return true;
    if (count > 0)
        errno = failure.cause;
    return fail_errno(error, "the jail cannot %s", count > 0 ? failure.step : "report");
}

static bool launch(Jail *jail, Confinement *plan, GError **error)
{
    int report[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, report) < 0)
        return fail_errno(error, "socketpair");
    auto_fd int our_end = report[0];
    auto_fd int its_end = report[1];
    if (pipe2(plan->output_fds, O_CLOEXEC | O_NONBLOCK) < 0)
        return fail_errno(error, "pipe");
    auto_fd int writing_end = plan->output_fds[1];
    /* A description of our own, whose flags the process cannot change. */
    auto_fd int reading_end = plan->output_fds[0];
    jail->output_fd = output_reopen(reading_end, error);
    if (jail->output_fd < 0)
        return false;
    plan->report_fd = its_end;

    struct clone_args arguments = {
        .flags = CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_PIDFD,
        .pidfd = (uintptr_t)&jail->pid_fd,
        .exit_signal = SIGCHLD,
    };
    if (plan->entrance->folder_fd >= 0) {
        arguments.flags |= CLONE_INTO_CGROUP;
        arguments.cgroup = (uint64_t)plan->entrance->folder_fd;
    }
    jail->pid = (pid_t)syscall(SYS_clone3, &arguments, sizeof arguments);
    if (jail->pid == 0) {
        close(our_end);
        confine_and_exec(plan);
    }
    if (jail->pid < 0)
        return fail_errno(error, "the jail cannot make its namespaces");
    fd_clear(&its_end);
    fd_clear(&writing_end);
    return await_exec(jail, our_end, error);
}

Jail *jail_start(const JailSpec *spec, GError **error)
{
    g_assert(spec->fd_count <= JAIL_FDS_MAX);
    g_autoptr(GStrvBuilder) command = g_strv_builder_new();
    bundle_add_command(spec->bundle, command);
    g_strv_builder_addv(command, (const char **)spec->arguments);
    g_auto(GStrv) argv = g_strv_builder_end(command);
    g_autofree char *program = argv[0];
    argv[0] = g_strdup(spec->title);
    g_autofree char *bundle_path = pool_path("bundles", spec->bundle);
    g_autofree char *run_options =
        g_strdup_printf("size=%" PRId64 ",nr_inodes=64,mode=777", spec->run_size);
    g_auto(CgroupEntrance) entrance = CGROUP_ENTRANCE_INIT;
    Confinement plan = {spec, &entrance, syscall_filter(error), bundle_path, run_options,
                        argv, program};

    g_autoptr(Jail) jail = jail_new(spec->name);
    if (!plan.filter || !cgroup_make(spec->name, &spec->limits, error) ||
        !cgroup_open_entrance(spec->name, &entrance, error) || !launch(jail, &plan, error))
        return NULL;
    jail->root_fd = open_in_proc(jail, "root", O_PATH | O_DIRECTORY, NULL);
    if (jail->root_fd < 0) {
        char said[256] = "";
        (void)!read(jail->output_fd, said, sizeof said - 1);
        error_set(error, ERROR_INTERNAL, "the jailed program ended at once: %s", g_strstrip(said));
        return NULL;
    }
    return g_steal_pointer(&jail);
}

Jail *jail_adopt(const char *name, GError **error)
{
    g_autoptr(Jail) jail = jail_new(name);
    jail->pid_fd = cgroup_open_process(name, &jail->pid);
    if (jail->pid_fd < 0) {
        error_set(error, ERROR_NOT_FOUND, "the process has ended");
        return NULL;
    }
    jail->root_fd = open_in_proc(jail, "root", O_PATH | O_DIRECTORY, error);
    auto_fd int output = jail->root_fd < 0 ? -1 : open_in_proc(jail, "fd/2", O_PATH, error);
    jail->output_fd = output < 0 ? -1 : output_reopen(output, error);
    return jail->output_fd < 0 ? NULL : g_steal_pointer(&jail);
}

void jail_kill(const Jail *jail)
{
    pidfd_send_signal(jail->pid_fd, SIGKILL, NULL, 0);
}

void jail_continue(const Jail *jail)
{
    pidfd_send_signal(jail->pid_fd, SIGCONT, NULL, 0);
}

void jail_free(Jail *jail)
{
    if (!jail)
        return;
    if (jail->pid_fd >= 0) {
        jail_kill(jail);
        deadline_wait_fd(DEADLINE_NEVER, jail->pid_fd, POLLIN);
        /* An adopted process is not our child, and its parent reaps it. */
        siginfo_t ending;
        waitid(P_PIDFD, (id_t)jail->pid_fd, &ending, WEXITED);
    }
    if (jail->log_fd >= 0)
        output_drain(jail->output_fd, jail->log_fd);
    g_autoptr(GError) error = NULL;
    if (!cgroup_remove(jail->name, &error))
        log_warning("%s", error->message);
    fd_clear(&jail->pid_fd);
    fd_clear(&jail->root_fd);
    fd_clear(&jail->output_fd);
    fd_clear(&jail->log_fd);
    g_free(jail->name);
    g_free(jail);
}

bool jail_has_ended(const Jail *jail)
{
    return deadline_wait_fd(0, jail->pid_fd, POLLIN) > 0;
}

char *jail_path(const Jail *jail, const char *name)
{
    return g_strdup_printf("/proc/self/fd/%d/%s", jail->root_fd, name);
}

typedef struct {
    const Jail *jail;
    const JailFile *files;
    int trees[ATTACHED_FILES_MAX];
    size_t count;
} Attachment;

static void attachment_done(Attachment *attachment)
{
    for (size_t i = 0; i < attachment->count; i++)
        fd_clear(&attachment->trees[i]);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Attachment, attachment_done)

static bool mount_inside(void *data, GError **error)
{
    const Attachment *attachment = data;
    if (unshare(CLONE_FS) < 0 || setns(attachment->jail->pid_fd, CLONE_NEWNS) < 0)
        return fail_errno(error, "cannot enter the jail");
    for (size_t i = 0; i < attachment->count; i++)
        if (move_mount(attachment->trees[i], "", attachment->jail->root_fd,
                       attachment->files[i].slot, MOVE_MOUNT_F_EMPTY_PATH) < 0)
            return fail_errno(error, "cannot attach %s", attachment->files[i].path);
    return true;
}

bool jail_attach(const Jail *jail, const JailFile *files, GError **error)
{
    g_auto(Attachment) attachment = {jail, files};
    for (const JailFile *file = files; file->slot; file++) {
        g_assert(attachment.count < ATTACHED_FILES_MAX);
        struct mount_attr rules = {
            .attr_set = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV | MOUNT_ATTR_NOEXEC |
                        (file->is_writable ? 0 : MOUNT_ATTR_RDONLY),
            .propagation = MS_PRIVATE,
        };
        int tree = open_tree(AT_FDCWD, file->path, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
        attachment.trees[attachment.count++] = tree;
        if (tree < 0 || mount_setattr(tree, "", AT_EMPTY_PATH, &rules, sizeof rules) < 0 ||
            (file->is_writable && chown(file->path, JAIL_UID(jail->pid), JAIL_UID(jail->pid)) < 0))
            return fail_errno(error, "cannot attach %s", file->path);
    }
    return thread_run_apart(mount_inside, &attachment, error);
}

bool jail_watch(Jail *jail, const char *log_path, void (*on_end)(void *), void *data,
                GError **error)
{
    jail->log_fd = file_open(log_path, O_RDWR | O_CREAT | O_APPEND, 0600, error);
    return jail->log_fd >= 0 &&
           output_watch(jail->pid_fd, jail->output_fd, jail->log_fd, on_end, data, error);
}
