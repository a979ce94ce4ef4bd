#include "gateway/confine.h"

#include <errno.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>

static const char allowed_calls[] =
    "read pread64 write pwrite64 fdatasync fstat newfstatat close poll ppoll "
    "epoll_ctl epoll_wait "
    "accept4 recvfrom recvmsg shutdown getsockname getsockopt "
    "brk munmap mremap madvise futex set_robust_list rseq sched_yield "
    "rt_sigaction rt_sigprocmask rt_sigreturn restart_syscall exit exit_group "
    "clock_gettime gettimeofday time clock_nanosleep getrandom getpid gettid tgkill"
#ifdef SPACE_SANITIZED
    " open openat readlink pipe pipe2 sigaltstack sched_getaffinity prlimit64 nanosleep"
#endif
    ;

static int add_rules(scmp_filter_ctx filter)
{
    int status = 0;
    g_auto(GStrv) names = g_strsplit(allowed_calls, " ", -1);
    for (char **name = names; *name; name++)
        status |= seccomp_rule_add(filter, SCMP_ACT_ALLOW, seccomp_syscall_resolve_name(*name), 0);
    const struct scmp_arg_cmp no_code = SCMP_A2(SCMP_CMP_MASKED_EQ, PROT_EXEC, 0);
    return status | seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(mmap), 1, no_code) |
           seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(mprotect), 1, no_code) |
           seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(clone), 1,
                            SCMP_A0(SCMP_CMP_MASKED_EQ, CLONE_THREAD, CLONE_THREAD)) |
           seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(prctl), 1,
                            SCMP_A0(SCMP_CMP_EQ, PR_SET_NAME)) |
           seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(sendto), 1, SCMP_A4(SCMP_CMP_EQ, 0)) |
           seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(setsockopt), 2,
                            SCMP_A1(SCMP_CMP_EQ, SOL_SOCKET), SCMP_A2(SCMP_CMP_EQ, SO_LINGER));
}

bool confine_gateway(GError **error)
{
    /* On ENOSYS the C library falls back, as from clone3 to clone. */
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(ENOSYS));
    bool is_confined =
        filter && prctl(PR_SET_DUMPABLE, 0) == 0 &&
        seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS) == 0 &&
        add_rules(filter) == 0 && seccomp_load(filter) == 0;
    seccomp_release(filter);
    return is_confined || fail(error, ERROR_INTERNAL, "cannot install the seccomp filter");
}
