/* The jailed server of a volume. It starts as root with a few capabilities, and gives up all but
 * the right to own and change the files in its one directory before it reads from its peer. */
#include "base/log.h"
#include "share/program.h"
#include "share/server.h"
#include "wire/frame.h"
#include "wire/messages.h"

#include <errno.h>
#include <linux/capability.h>
#include <poll.h>
#include <seccomp.h>
#include <sys/fsuid.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>

static const char allowed_calls[] =
    "read pread64 write pwrite64 pwritev2 lseek close poll ppoll recvfrom sendto "
    "openat openat2 fstat newfstatat statx fstatfs getdents64 readlinkat faccessat2 "
    "mkdirat mknodat symlinkat linkat unlinkat renameat renameat2 "
    "chmod fchownat utimensat truncate ftruncate fallocate fsync fcntl flock "
    "inotify_init1 inotify_add_watch inotify_rm_watch "
    "brk munmap mremap madvise futex rt_sigprocmask rt_sigreturn restart_syscall exit_group "
    "clock_gettime gettimeofday getrandom getpid gettid tgkill"
#ifdef SPACE_SANITIZED
    " open readlink pipe pipe2 sigaltstack sched_getaffinity sched_yield prlimit64 rt_sigaction"
    " mprotect"
#endif
    ;

/* The uid gives it limits of its own, as on inotify. Its files are still root's to reach, since
 * NFS knows no capabilities. */
static bool drop_privileges(uid_t uid)
{
    const uint32_t kept =
        1 << CAP_CHOWN | 1 << CAP_DAC_OVERRIDE | 1 << CAP_FOWNER | 1 << CAP_FSETID;
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct changing[_LINUX_CAPABILITY_U32S_3] = {
        {kept | 1 << CAP_SETUID, kept | 1 << CAP_SETUID}};
    struct __user_cap_data_struct final[_LINUX_CAPABILITY_U32S_3] = {{kept, kept}};
    if (uid == 0 || prctl(PR_SET_KEEPCAPS, 1) < 0 || setresuid(uid, uid, uid) < 0 ||
        syscall(SYS_capset, &header, changing) < 0)
        return false;
    setfsuid(0);
    return setfsuid((uid_t)-1) == 0 && syscall(SYS_capset, &header, final) == 0;
}

static bool filter_calls(void)
{
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(ENOSYS));
    if (!filter)
        return false;
    int status = seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS) |
                 seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(mmap), 1,
                                  SCMP_A2(SCMP_CMP_MASKED_EQ, PROT_EXEC, 0));
    g_auto(GStrv) names = g_strsplit(allowed_calls, " ", -1);
    for (char **name = names; *name; name++)
        status |= seccomp_rule_add(filter, SCMP_ACT_ALLOW, seccomp_syscall_resolve_name(*name), 0);
    if (status == 0)
        status = seccomp_load(filter);
    seccomp_release(filter);
    errno = EPERM;
    return status == 0;
}

/* REPLY_OK has no fields, and REPLY_ERROR's first is an errno. */
static int await_guest(Stream *guest)
{
    /* A worker that has died may not have sent the request. */
    struct pollfd waits[] = {{SHARE_FD_CONNECTION, POLLIN}, {SHARE_FD_WORKER, POLLIN}};
    if (deadline_poll(waits, G_N_ELEMENTS(waits), DEADLINE_NEVER) <= 0 || !waits[0].revents)
        return ECANCELED;
    uint32_t words[3];
    if (!stream_read_exact(guest, words, FRAME_HEADER_SIZE, DEADLINE_NEVER, NULL))
        return ECONNRESET;
    if (words[0] == 0 && words[1] == REPLY_OK)
        return 0;
    bool is_refusal = words[1] == REPLY_ERROR &&
                      stream_read_exact(guest, &words[2], sizeof words[2], DEADLINE_NEVER, NULL);
    return is_refusal && words[2] != 0 ? (int)words[2] : EPROTO;
}

static int serve(void)
{
    ShareOrders orders;
    if (recv(SHARE_FD_WORKER, &orders, sizeof orders, MSG_WAITALL) != sizeof orders)
        return EXIT_FAILURE;
    umask(0);
    Ledger ledger = {SHARE_FD_LEDGER, orders.limit, orders.reserve,
                     orders.is_whole ? SHARE_FD_ROOT : -1};
    g_autoptr(Stream) peer = stream_new(SHARE_FD_CONNECTION);
    int32_t failure = drop_privileges(orders.uid) && filter_calls() ? ledger_read(&ledger) : errno;
    if (!failure && orders.awaits_guest)
        failure = await_guest(peer);
    send(SHARE_FD_WORKER, &failure, sizeof failure, MSG_NOSIGNAL);
    if (failure)
        return EXIT_FAILURE;

    g_autoptr(GError) error = NULL;
    share_serve(peer, &(ShareOptions){SHARE_FD_ROOT, orders.is_read_only, &ledger, -1}, &error);
    if (error_is(error, ERROR_CLOSED))
        return EXIT_SUCCESS;
    log_error("%s", error->message);
    return EXIT_FAILURE;
}

int main(void)
{
    log_init("share");
    /* Not exit(): the leak checker's handler needs calls that the filter refuses. */
    _exit(serve());
}
