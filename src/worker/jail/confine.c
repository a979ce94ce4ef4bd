#include "worker/jail/confine.h"

#include "worker/jail/bundle.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

/* The root is built over a folder that every host has, in our own mount namespace. */
#define STAGE "/dev"
#define FIRST_PASSED_FD 3

static int report_fd;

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
    must(setns(plan->spec->network_fd, CLONE_NEWNET) == 0, "enter the network namespace");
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
#ifdef SPACE_SANITIZED
    /* The sanitizers read their own process's maps. */
    make_folder("proc");
    must(mount("proc", "proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, "subset=pid") == 0,
         "mount /proc");
#endif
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
static void drop_privileges(uid_t uid, bool opens_taps)
{
    const gid_t tap_group = JAIL_TAP_GID;
    for (int capability = 0; prctl(PR_CAPBSET_READ, capability) >= 0; capability++)
        must(prctl(PR_CAPBSET_DROP, capability) == 0, "drop a capability");
    must(syscall(SYS_setgroups, opens_taps ? 1 : 0, &tap_group) == 0 &&
             syscall(SYS_setresgid, uid, uid, uid) == 0 &&
             syscall(SYS_setresuid, uid, uid, uid) == 0,
         "change the user");
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};
    must(syscall(SYS_capset, &header, none) == 0, "clear capabilities");
    must(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0, "forbid new privileges");
}

void confine_and_exec(const Confinement *plan)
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
    drop_privileges(uid, spec->has_tun);

    sigset_t no_signals;
    sigemptyset(&no_signals);
    sigprocmask(SIG_SETMASK, &no_signals, NULL);
    must(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, plan->filter) == 0, "load the seccomp filter");
    execve(plan->argv[0], plan->argv,
           (char *const *)(spec->environment ? spec->environment : no_environment));
    must(false, "run the program");
    _exit(1);
}
