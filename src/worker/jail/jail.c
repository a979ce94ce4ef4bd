#include "worker/jail/jail.h"

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/thread.h"
#include "worker/jail/bundle.h"
#include "worker/jail/syscall_filter.h"
#include "worker/state_dir.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/sched.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>
#include <unistd.h>

#define START_TIMEOUT SECONDS(60)
#define ATTACHED_FILES_MAX 8
/* The root is built over a folder that every host has, in our own mount namespace. */
#define STAGE "/dev"
#define FIRST_PASSED_FD 3
#define FILE_OWNER_CAPABILITIES                                                                    \
    (1 << CAP_CHOWN | 1 << CAP_DAC_OVERRIDE | 1 << CAP_FOWNER | 1 << CAP_FSETID | 1 << CAP_SETUID)
#define READ_SIZE 65536
/* A rest after each read bounds what a flood costs. */
#define REST MILLISECONDS(20)

/* ---- Output: what the process prints goes into a log of bounded size, unread. */

typedef struct {
    int pid_fd, output_fd, log_fd;
    void (*on_end)(void *);
    void *data;
} Watch;

/* Opens the pipe behind `fd` anew for reading; refuses anything but a pipe. */
static int output_reopen(int fd, GError **error)
{
    struct stat status;
    if (fstat(fd, &status) < 0 || !S_ISFIFO(status.st_mode)) {
        error_set(error, ERROR_PROTOCOL, "the process has replaced its output");
        return -1;
    }
    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", fd);
    return file_open(path, O_RDONLY | O_NONBLOCK, 0, error);
}

static void keep_last_half(int log_fd)
{
    off_t size = lseek(log_fd, 0, SEEK_END);
    if (size <= (off_t)(OUTPUT_LOG_MAX - READ_SIZE))
        return;
    g_autofree char *tail = g_malloc(OUTPUT_LOG_MAX / 2);
    ssize_t count = pread(log_fd, tail, OUTPUT_LOG_MAX / 2, size - (off_t)OUTPUT_LOG_MAX / 2);
    if (count > 0 && ftruncate(log_fd, 0) == 0)
        file_write_all(log_fd, tail, (size_t)count, NULL);
}

/* Copies what is waiting now. Returns false once nobody can write more. */
static bool output_drain(int output_fd, int log_fd)
{
    g_autofree char *buffer = g_malloc(READ_SIZE);
    ssize_t count = read(output_fd, buffer, READ_SIZE);
    if (count > 0) {
        keep_last_half(log_fd);
        file_write_all(log_fd, buffer, (size_t)count, NULL);
    }
    return count != 0;
}

static void watch_free(Watch *watch)
{
    fd_clear(&watch->pid_fd);
    fd_clear(&watch->output_fd);
    fd_clear(&watch->log_fd);
    g_free(watch);
}

static void *run_watch(void *data)
{
    Watch *watch = data;
    struct pollfd waits[] = {{watch->pid_fd, POLLIN}, {watch->output_fd, POLLIN}};
    while (!waits[0].revents) {
        if (poll(waits, 2, -1) <= 0 || !waits[1].revents)
            continue;
        if (!output_drain(watch->output_fd, watch->log_fd))
            waits[1].fd = -1;
        deadline_wait_fd(deadline_in(REST), watch->pid_fd, POLLIN);
    }
    Watch ended = *watch;
    watch_free(watch);
    if (ended.on_end)
        ended.on_end(ended.data);
    return NULL;
}

/* ---- The new process's half. It runs between clone and exec in the copy of a threaded process, so
 * it only makes system calls. */

/* A process id is unique among live processes, so a uid made from it needs no bookkeeping. */
#define JAIL_UID(pid) ((uid_t)0x70000000 + (uid_t)(pid))

typedef struct {
    const JailSpec *spec;
    const CgroupEntrance *entrance;
    const struct sock_fprog *filter;
    const char *bundle_path;
    const char *run_options;
    char *const *argv; /* starts with the title */
    const char *program;
    int output_fds[2];
    /* It reads its uid here, and writes a ConfineFailure if there is one. */
    int report_fd;
} Confinement;

typedef struct {
    int cause; /* errno */
    char step[60];
} ConfineFailure;

static int report_fd; /* set only in the new process */

static void must(bool succeeded, const char *step)
{
    if (succeeded)
        return;
    ConfineFailure failure = {.cause = errno};
    memcpy(failure.step, step, MIN(strlen(step), sizeof failure.step - 1));
    _exit(write(report_fd, &failure, sizeof failure) < 0 ? 2 : 1);
}

static void enter_cgroup_and_network(const Confinement *plan)
{
    for (size_t i = 0; i < CGROUP_HIERARCHIES_MAX; i++)
        if (plan->entrance->task_fds[i] >= 0)
            must(write(plan->entrance->task_fds[i], "0", 1) == 1, "enter the cgroup");
    must(unshare(CLONE_NEWCGROUP) == 0, "make a cgroup namespace");
    int network_fd = plan->spec->network_fd;
    must((network_fd < 0 ? unshare(CLONE_NEWNET) : setns(network_fd, CLONE_NEWNET)) == 0,
         "enter the network namespace");
    must(sethostname("jail", 4) == 0, "set the host name");
}

static void make_device(const char *path, unsigned major, unsigned minor)
{
    must(mknod(path, S_IFCHR | 0666, makedev(major, minor)) == 0, "make a device");
}

static void make_folder(const char *path)
{
    must(mkdir(path, 0755) == 0, "make a folder");
}

static void fill_root(const Confinement *plan, int bundle)
{
    const JailSpec *spec = plan->spec;
    make_folder("dev");
    make_device("dev/null", 1, 3);
    make_device("dev/urandom", 1, 9);
    if (spec->has_kvm)
        make_device("dev/kvm", 10, 232);
    if (spec->has_tun) {
        make_folder("dev/net");
        make_device("dev/net/tun", 10, 200);
    }
    make_folder("." BUNDLE_MOUNT);
    must(move_mount(bundle, "", AT_FDCWD, "." BUNDLE_MOUNT, MOVE_MOUNT_F_EMPTY_PATH) == 0,
         "mount the bundle");
    /* A process is named after the path that it was run by, which would be the loader's. */
    must(symlink(plan->program, spec->title) == 0, "link the program");
    if (spec->run_size > 0) {
        make_folder("run");
        must(mount("run", "run", "tmpfs", MS_NOSUID | MS_NODEV | MS_NOEXEC, plan->run_options) == 0,
             "mount /run");
    }
    for (const char *const *slot = spec->slots; slot && *slot; slot++)
        must(mknod(*slot, S_IFREG, 0) == 0, "make a slot");
#ifndef SPACE_SANITIZED /* the sanitizers read their own process's maps */
    if (!spec->owns_files)
        return;
#endif
    make_folder("proc");
    must(mount("proc", "proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, "subset=pid") == 0,
         "mount /proc");
}

static void enter_empty_root(const Confinement *plan)
{
    struct mount_attr read_only = {.attr_set =
                                       MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV};
    must(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0, "detach from the host's mounts");
    int bundle = open_tree(AT_FDCWD, plan->bundle_path, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    must(bundle >= 0 && mount_setattr(bundle, "", AT_EMPTY_PATH, &read_only, sizeof read_only) == 0,
         "open the bundle");
    must(mount("jail", STAGE, "tmpfs", MS_NOSUID | MS_NOEXEC, "size=4k,mode=755") == 0 &&
             chdir(STAGE) == 0,
         "mount the root");
    umask(0);
    fill_root(plan, bundle);
    umask(077);
    must(syscall(SYS_pivot_root, ".", ".") == 0 && umount2(".", MNT_DETACH) == 0 && chdir("/") == 0,
         "change the root");
    must(mount(NULL, "/", NULL, MS_REMOUNT | MS_BIND | MS_RDONLY | MS_NOSUID | MS_NOEXEC, NULL) ==
             0,
         "make the root read-only");
}

static void arrange_descriptors(const Confinement *plan)
{
    /* It holds the reading end of its output too, so that a write never fails for lack of a
     * daemon. */
    int wanted[FIRST_PASSED_FD + JAIL_FDS_MAX + 1] = {open("/dev/null", O_RDONLY | O_CLOEXEC),
                                                      plan->output_fds[1], plan->output_fds[1]};
    int count = FIRST_PASSED_FD;
    for (size_t i = 0; i < plan->spec->fd_count; i++)
        wanted[count++] = plan->spec->fds[i];
    wanted[count++] = plan->output_fds[0];

    /* First out of the way, since a source may sit on another's target. */
    int moved_report_fd = fcntl(report_fd, F_DUPFD_CLOEXEC, count);
    must(moved_report_fd >= 0, "move a descriptor");
    report_fd = moved_report_fd;
    for (int i = 0; i < count; i++) {
        wanted[i] = fcntl(wanted[i], F_DUPFD_CLOEXEC, count);
        must(wanted[i] >= 0, "move a descriptor");
    }
    for (int i = 0; i < count; i++)
        must(dup2(wanted[i], i) == i, "pass a descriptor");
    must(close_range((unsigned)count, ~0U, CLOSE_RANGE_CLOEXEC) == 0, "close descriptors");
}

static void set_limit(int resource, int64_t value)
{
    must(setrlimit(resource, &(struct rlimit){(rlim_t)value, (rlim_t)value}) == 0, "set a limit");
}

/* Raw calls, since the C library's would signal threads that this copy does not have. */
static void drop_privileges(uid_t own_uid, const JailSpec *spec)
{
    const gid_t tap_group = JAIL_TAP_GID;
    uint32_t kept = spec->owns_files ? FILE_OWNER_CAPABILITIES : 0;
    uid_t uid = spec->owns_files ? 0 : own_uid;
    for (int capability = 0; prctl(PR_CAPBSET_READ, capability) >= 0; capability++)
        if (!(kept & UINT64_C(1) << capability))
            must(prctl(PR_CAPBSET_DROP, capability) == 0, "drop a capability");
    must(syscall(SYS_setgroups, spec->has_tun ? 1 : 0, &tap_group) == 0 &&
             syscall(SYS_setresgid, own_uid, own_uid, own_uid) == 0 &&
             syscall(SYS_setresuid, uid, uid, uid) == 0,
         "change the user");
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {{kept, kept}};
    must(syscall(SYS_capset, &header, sets) == 0, "clear capabilities");
    must(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0, "forbid new privileges");
}

static _Noreturn void confine_and_exec(const Confinement *plan)
{
    static const char *const no_environment[] = {NULL};
    const JailSpec *spec = plan->spec;
    report_fd = plan->report_fd;
    enter_cgroup_and_network(plan);
    uid_t uid = 0;
    must(read(report_fd, &uid, sizeof uid) == sizeof uid && uid != 0, "learn the uid");
    must(setsid() >= 0, "leave the daemon's session");
    enter_empty_root(plan);
    arrange_descriptors(plan);
    set_limit(RLIMIT_CORE, 0);
    set_limit(RLIMIT_FSIZE, spec->file_size_max);
    set_limit(RLIMIT_NOFILE, spec->open_files_max);
    /* Guest memory cannot use huge pages, and they would round each small buffer up to 2 MiB. */
    must(prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0) == 0, "turn huge pages off");
    drop_privileges(uid, spec);

    sigset_t no_signals;
    sigemptyset(&no_signals);
    sigprocmask(SIG_SETMASK, &no_signals, NULL);
    must(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, plan->filter) == 0, "load the seccomp filter");
    execve(plan->argv[0], plan->argv,
           (char *const *)(spec->environment ? spec->environment : no_environment));
    must(false, "run the program");
    _exit(1);
}

/* ---- The worker's half. */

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

static bool await_exec(const Jail *jail, int report, GError **error)
{
    uid_t uid = JAIL_UID(jail->pid);
    ConfineFailure failure = {0};
    (void)send(report, &uid, sizeof uid, MSG_NOSIGNAL);
    if (deadline_wait_fd(deadline_in(START_TIMEOUT), report, POLLIN) <= 0)
        return fail(error, ERROR_TIMEOUT, "the jail took too long to set up");
    ssize_t count = read(report, &failure, sizeof failure);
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
    Confinement plan = {spec,        &entrance,   syscall_filter(spec->owns_files, error),
                        bundle_path, run_options, argv,
                        program};

    g_autoptr(Jail) jail = jail_new(spec->name);
    if (!plan.filter || !cgroup_make(spec->name, &spec->limits, error) ||
        !cgroup_open_entrance(spec->name, &entrance, error) || !launch(jail, &plan, error))
        return NULL;
    if (spec->may_end_at_once)
        return g_steal_pointer(&jail);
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

typedef struct {
    const Jail *jail;
    rlim_t size;
} FileSizeLimit;

/* A thread whose real ids are the jail's needs no CAP_SYS_RESOURCE, which containers often lack.
 * Raw calls, since the C library's would change every thread. */
static bool set_file_size_limit(void *data, GError **error)
{
    const FileSizeLimit *wanted = data;
    pid_t pid = wanted->jail->pid;
    struct rlimit limit = {0};
    bool is_read = syscall(SYS_setresgid, JAIL_UID(pid), -1, -1) == 0 &&
                   syscall(SYS_setresuid, JAIL_UID(pid), -1, -1) == 0 &&
                   prlimit(pid, RLIMIT_FSIZE, NULL, &limit) == 0;
    limit.rlim_cur = wanted->size;
    return (is_read && prlimit(pid, RLIMIT_FSIZE, &limit, NULL) == 0) ||
           fail_errno(error, "cannot limit the size of the jail's files");
}

bool jail_limit_file_size(const Jail *jail, int64_t size, GError **error)
{
    /* While it lives, the number is still its own. */
    if (jail_has_ended(jail))
        return fail(error, ERROR_INTERNAL, "the process has ended");
    return thread_run_apart(set_file_size_limit, &(FileSizeLimit){jail, (rlim_t)size}, error);
}

uid_t jail_uid(const Jail *jail)
{
    return JAIL_UID(jail->pid);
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
    if (jail->log_fd < 0)
        return false;
    /* With descriptors of its own, since it may outlast the jail. */
    Watch *watch = g_new(Watch, 1);
    *watch =
        (Watch){fcntl(jail->pid_fd, F_DUPFD_CLOEXEC, 0), fcntl(jail->output_fd, F_DUPFD_CLOEXEC, 0),
                fcntl(jail->log_fd, F_DUPFD_CLOEXEC, 0), on_end, data};
    if (watch->pid_fd < 0 || watch->output_fd < 0 || watch->log_fd < 0)
        error_set_errno(error, "cannot watch the process");
    else if (thread_start("jail-watch", run_watch, watch, error))
        return true;
    watch_free(watch);
    return false;
}
