#include "worker/jail/syscall_filter.h"

#include "base/cleanup.h"

#include <fcntl.h>
#include <linux/btrfs.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>

#define DENY SCMP_ACT_ERRNO(EPERM)
/* The calls since Linux 6.1, up to where x86-64 stops giving out numbers. */
#define FIRST_NEW_CALL 451
#define LAST_NEW_CALL 511

static const char denied_calls[] =
    /* Leaving or changing the jail */
    "chroot pivot_root setns unshare mount umount2 fsconfig fsmount fsopen fspick mount_setattr "
    "move_mount open_tree name_to_handle_at open_by_handle_at "
    /* Other processes */
    "process_vm_readv process_vm_writev process_madvise pidfd_getfd kcmp "
#ifndef SPACE_SANITIZED /* the leak checker stops threads with it */
    "ptrace "
#endif
    /* Wide parts of the kernel that nothing jailed needs */
    "bpf perf_event_open userfaultfd io_uring_setup io_uring_enter io_uring_register add_key "
    "keyctl request_key fanotify_init modify_ldt personality vmsplice migrate_pages move_pages "
    "mq_open msgget semget shmget uselib lookup_dcookie "
    /* The whole host */
    "acct adjtimex clock_adjtime clock_settime settimeofday init_module finit_module delete_module "
    "kexec_load kexec_file_load ioperm iopl quotactl quotactl_fd reboot swapon swapoff sync syncfs "
    "syslog vhangup";

/* A volume's programs need these, and the ioctl that makes a reflink. The one that reads a guest's
 * bytes adds a list of its own. */
static const char owners_calls[] =
    "mknod mknodat chmod fchmod fchmodat setxattr lsetxattr fsetxattr";

static int deny_calls(scmp_filter_ctx filter, const char *calls)
{
    int status = 0;
    g_auto(GStrv) names = g_strsplit(calls, " ", -1);
    for (char **name = names; *name; name++)
        status |= seccomp_rule_add(filter, DENY, seccomp_syscall_resolve_name(*name), 0);
    return status;
}

/* Some are new spellings of those above, such as fchmodat2. Programs expect a kernel without them.
 */
static int hide_new_calls(scmp_filter_ctx filter)
{
    int status = 0;
    for (int number = FIRST_NEW_CALL; number <= LAST_NEW_CALL; number++)
        status |= seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), number, 0);
    return status;
}

static int deny_namespaces(scmp_filter_ctx filter)
{
    static const scmp_datum_t flags[] = {CLONE_NEWUSER, CLONE_NEWNS,  CLONE_NEWNET,   CLONE_NEWPID,
                                         CLONE_NEWIPC,  CLONE_NEWUTS, CLONE_NEWCGROUP};
    /* A filter cannot see clone3's flags; on ENOSYS the C library uses clone. */
    int status = seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), SCMP_SYS(clone3), 0);
    for (size_t i = 0; i < G_N_ELEMENTS(flags); i++)
        status |= seccomp_rule_add(filter, DENY, SCMP_SYS(clone), 1,
                                   SCMP_A0(SCMP_CMP_MASKED_EQ, flags[i], flags[i]));
    return status;
}

static int deny_pool_abuse(scmp_filter_ctx filter)
{
    /* The limit on file size is a soft one, which the worker raises when a disk grows. Space that
     * is allocated past a file's end would escape it. */
    return seccomp_rule_add(filter, DENY, SCMP_SYS(setrlimit), 1,
                            SCMP_A0(SCMP_CMP_MASKED_EQ, UINT32_MAX, RLIMIT_FSIZE)) |
           seccomp_rule_add(filter, DENY, SCMP_SYS(prlimit64), 2,
                            SCMP_A1(SCMP_CMP_MASKED_EQ, UINT32_MAX, RLIMIT_FSIZE),
                            SCMP_A2(SCMP_CMP_NE, 0)) |
           seccomp_rule_add(filter, DENY, SCMP_SYS(fallocate), 1,
                            SCMP_A1(SCMP_CMP_MASKED_EQ, FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE,
                                    FALLOC_FL_KEEP_SIZE)) |
           seccomp_rule_add(filter, DENY, SCMP_SYS(ioctl), 1,
                            SCMP_A1(SCMP_CMP_MASKED_EQ, 0xff00, BTRFS_IOCTL_MAGIC << 8)) |
           seccomp_rule_add(filter, DENY, SCMP_SYS(ioctl), 1,
                            SCMP_A1(SCMP_CMP_MASKED_EQ, 0xff00, 'X' << 8));
}

static int export_filter(int fd, bool owns_files)
{
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    if (!filter)
        return -1;
    int status =
        seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS) |
        deny_calls(filter, denied_calls) | (owns_files ? 0 : deny_calls(filter, owners_calls)) |
        hide_new_calls(filter) | deny_namespaces(filter) |
        (owns_files ? 0 : deny_pool_abuse(filter)) |
        seccomp_rule_add(filter, DENY, SCMP_SYS(socketpair), 1, SCMP_A0(SCMP_CMP_GT, AF_UNIX)) |
        seccomp_rule_add(filter, DENY, SCMP_SYS(socket), 1, SCMP_A0(SCMP_CMP_GT, AF_UNIX));
    if (status == 0)
        status = seccomp_export_bpf(filter, fd);
    seccomp_release(filter);
    return status;
}

static bool compile(bool owns_files, struct sock_fprog *ret, GError **error)
{
    auto_fd int fd = memfd_create("filter", MFD_CLOEXEC);
    if (fd < 0 || export_filter(fd, owns_files) != 0)
        return fail(error, ERROR_INTERNAL, "cannot compile the seccomp filter");
    off_t size = lseek(fd, 0, SEEK_END);
    void *code = mmap(NULL, (size_t)size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (code == MAP_FAILED)
        return fail_errno(error, "cannot load the seccomp filter");
    *ret = (struct sock_fprog){(unsigned short)((size_t)size / sizeof(struct sock_filter)), code};
    return true;
}

const struct sock_fprog *syscall_filter(bool owns_files, GError **error)
{
    static GMutex lock;
    static struct sock_fprog programs[2];
    SCOPE_LOCK(&lock);
    struct sock_fprog *program = &programs[owns_files];
    return program->filter || compile(owns_files, program, error) ? program : NULL;
}
