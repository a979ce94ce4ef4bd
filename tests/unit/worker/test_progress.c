#include "base/cleanup.h"
#include "unit.h"
#include "worker/sandbox/progress.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#define LOOKS_MAX 600

/* Stands in for a VMM, or for the thread that waits for one. With `fd`, it writes there. */
static pid_t start_child(int fd)
{
    pid_t pid = fork();
    assert_true(pid >= 0);
    for (int i = 0; pid == 0 && i < LOOKS_MAX; i++) {
        if (fd >= 0 && write(fd, (char[4096]){1}, 4096) < 0)
            break;
        g_usleep(MILLISECONDS(100));
    }
    if (pid == 0)
        _exit(0);
    return pid;
}

static void *wait_for_reply(void *queues)
{
    GAsyncQueue **to_and_from = queues;
    g_async_queue_push(to_and_from[1], GINT_TO_POINTER(gettid()));
    return g_async_queue_pop(to_and_from[0]);
}

UNIT_TEST(a_silent_vmm_stalls_and_one_that_writes_does_not)
{
    auto_fd int fd = open(".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);
    assert_true(fd >= 0);
    pid_t children[] = {start_child(-1), start_child(fd)};
    GAsyncQueue *queues[] = {g_async_queue_new(), g_async_queue_new()};
    GThread *thread = g_thread_new("waiter", wait_for_reply, (void *)queues);
    pid_t waiter = GPOINTER_TO_INT(g_async_queue_pop(queues[1]));

    Progress silent = {0};
    Progress writing = {0};
    Progress copying = {0};
    Progress idle = {0};
    int looks_since_stall = 0;
    for (int i = 0; i < LOOKS_MAX && looks_since_stall < 3; i++) {
        looks_since_stall += progress_has_stalled(&silent, waiter, children[0]);
        assert_false(progress_has_stalled(&writing, waiter, children[1]));
        assert_false(progress_has_stalled(&copying, gettid(), children[0]));
        assert_false(progress_has_stalled(&idle, 0, children[0]));
        g_usleep(MILLISECONDS(100));
    }
    assert_int_equal(looks_since_stall, 3);

    g_async_queue_push(queues[0], thread);
    g_thread_join(thread);
    for (size_t i = 0; i < G_N_ELEMENTS(children); i++) {
        kill(children[i], SIGKILL);
        waitpid(children[i], NULL, 0);
        g_async_queue_unref(queues[i]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_silent_vmm_stalls_and_one_that_writes_does_not)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
