/* The jail's seccomp filter, loaded into a child of this process. */
#include "unit.h"

#include "worker/jail/syscall_filter.h"

#include <errno.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define FCHMODAT2 452

/* The errno of a call whose other arguments are 0, or 0 if it succeeds. */
static int outcome_of(long number, long first, long second, long third)
{
    const struct sock_fprog *filter = syscall_filter(false, NULL);
    assert_non_null(filter);
    pid_t child = fork();
    if (child == 0) {
        if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
            prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, filter) < 0)
            _exit(255);
        _exit(syscall(number, first, second, third, 0) < 0 ? errno : 0);
    }
    int status = 0;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFEXITED(status));
    return WEXITSTATUS(status);
}

UNIT_TEST(only_unix_sockets_can_be_made)
{
    assert_int_equal(outcome_of(SYS_socket, AF_UNIX, SOCK_STREAM, 0), 0);
    assert_int_equal(outcome_of(SYS_socket, AF_INET, SOCK_STREAM, 0), EPERM);
    assert_int_equal(outcome_of(SYS_socket, AF_NETLINK, SOCK_RAW, 0), EPERM);
}

UNIT_TEST(a_denied_call_has_no_newer_spelling)
{
    assert_int_equal(outcome_of(SYS_fchmodat, -1, 0, 0), EPERM);
    assert_int_equal(outcome_of(FCHMODAT2, -1, 0, 0), ENOSYS);
}

UNIT_TEST(the_limit_on_file_size_cannot_be_raised)
{
    struct rlimit limit;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &limit), 0);
    assert_int_equal(outcome_of(SYS_setrlimit, RLIMIT_FSIZE, (long)&limit, 0), EPERM);
    assert_int_equal(outcome_of(SYS_prlimit64, 0, RLIMIT_FSIZE, (long)&limit), EPERM);
    assert_int_equal(outcome_of(SYS_prlimit64, 0, RLIMIT_FSIZE, 0), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_unix_sockets_can_be_made),
        cmocka_unit_test(a_denied_call_has_no_newer_spelling),
        cmocka_unit_test(the_limit_on_file_size_cannot_be_raised),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
