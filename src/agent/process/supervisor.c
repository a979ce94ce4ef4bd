#include "agent/process/supervisor.h"

#include "agent/process/readers.h"
#include "agent/system.h"

#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/wait.h>

#define EXIT_CODE_TIMED_OUT 124
#define TIMEOUT_MAX_MS ((uint64_t)INT64_MAX / 2)
/* A terminal holds up to this much more than FIONREAD tells. */
#define TERMINAL_BACKLOG (128 << 10)

enum {
    WAIT_STDOUT,
    WAIT_STDERR,
    WAIT_EXIT,
    WAIT_DOORBELL,
    WAIT_READERS
};

bool supervisor_start(Connection *connection, const SpawnSpec *spec, bool is_path_exact,
                      Process *process)
{
    table_unlock();
    Cgroup *cgroup = cgroup_acquire();
    Child child = CHILD_NONE;
    bool started = cgroup ? launch(connection, spec, is_path_exact, cgroup, &child)
                          : reply_errno(connection, "cannot make a cgroup");
    if (cgroup && !started)
        cgroup_release(cgroup, false);
    table_lock();
    if (!started)
        return false;

    process->child = child;
    process->cgroup = cgroup;
    process->cgroup_number = cgroup_number(cgroup);
    process->was_killed = false;
    process->started_at = realtime_microseconds();
    if (spec->timeout_ms && spec->timeout_ms < TIMEOUT_MAX_MS)
        process->deadline_ms = monotonic_ms() + (int64_t)spec->timeout_ms;
    return true;
}

bool supervisor_kill_tree(Process *process)
{
    process->was_killed = true;
    /* The leader may have moved itself out of its cgroup. */
    if (process_is_running(process))
        kill(-process->child.pid, SIGKILL);
    return !process->cgroup_number || cgroup_kill(process->cgroup_number);
}

/* Returns the count of bytes read. What descendants write after the end is thrown away: closing the
 * pipes instead would kill them with SIGPIPE. */
static size_t read_output(Process *process, size_t index)
{
    static char buffer[CHUNK_SIZE_MAX]; /* guarded by the table's lock */
    int *fd = &process->child.outputs[index];
    ssize_t count = read(*fd, buffer, sizeof buffer);
    if (count == 0 || (count < 0 && errno != EAGAIN))
        close_fd(fd);
    if (count <= 0)
        return 0;
    OutputChannel channel = index == 0 ? OUTPUT_STDOUT : OUTPUT_STDERR;
    /* Going on would leave a hole in the output that nobody is told of. */
    if (!process_has_ended(process) &&
        !output_append(&process->output, channel, buffer, (size_t)count))
        supervisor_kill_tree(process);
    return (size_t)count;
}

/* Takes all that the process wrote, but does not chase a descendant that goes on writing. */
static void drain_output(Process *process, size_t index)
{
    int waiting = 0;
    if (process->child.outputs[index] < 0 ||
        ioctl(process->child.outputs[index], FIONREAD, &waiting) < 0)
        return;
    ssize_t left = waiting + (process->flags & SPAWN_TERMINAL ? TERMINAL_BACKLOG : 0);
    for (size_t count = 1; left > 0 && count > 0; left -= (ssize_t)count)
        count = read_output(process, index);
}

static ProcessExit describe_exit(const Process *process, int status)
{
    ProcessExit exit = {ENDING_EXITED, WEXITSTATUS(status), .ended_at = realtime_microseconds()};
    if (WIFSIGNALED(status)) {
        exit.signal = WTERMSIG(status);
        exit.ending = process->has_timed_out ? ENDING_TIMED_OUT : ENDING_SIGNALED;
        exit.code = process->has_timed_out ? EXIT_CODE_TIMED_OUT : 128 + exit.signal;
    }
    exit.was_oom_killed = exit.code && !process->was_killed && cgroup_had_oom_kill(process->cgroup);
    return exit;
}

static void handle_exit(Process *process)
{
    int status = 0;
    if (waitpid(process->child.pid, &status, WNOHANG) == 0)
        return; /* a debugger has yet to let go of it */
    for (size_t i = 0; i < COUNT_OF(process->child.outputs); i++)
        drain_output(process, i);
    process->run_exit = describe_exit(process, status);
    if (!process->is_kept)
        table_mark_ended(process, process->run_exit);
    readers_send(process);

    close_fd(&process->child.pidfd);
    close_fd(&process->child.input);
    process->deadline_ms = process->hold_until_ms = 0;
    if (cgroup_release(process->cgroup, !process->was_killed))
        process->cgroup_number = 0;
    process->cgroup = NULL;
}

/* Acts on the times that have come, and returns the wait until the next, as poll() wants it. */
static int handle_timers(Process *process, int64_t until_ms)
{
    if (!process->deadline_ms && !process->hold_until_ms && !until_ms)
        return -1;
    int64_t now = monotonic_ms();
    if (process->deadline_ms && process->deadline_ms <= now) {
        process->deadline_ms = 0;
        process->has_timed_out = true;
        supervisor_kill_tree(process);
    }
    if (process->hold_until_ms <= now)
        process->hold_until_ms = 0;

    int64_t next = until_ms ? until_ms : INT64_MAX;
    if (process->deadline_ms && process->deadline_ms < next)
        next = process->deadline_ms;
    if (process->hold_until_ms && process->hold_until_ms < next)
        next = process->hold_until_ms;
    return poll_timeout(next);
}

static void wait_and_handle(Process *process, int64_t until_ms)
{
    int timeout = handle_timers(process, until_ms);
    bool may_read = process_has_ended(process) || readers_want_more(process);
    struct pollfd waits[WAIT_READERS + PROCESS_READERS_MAX] = {
        [WAIT_STDOUT] = {may_read ? process->child.outputs[0] : -1, POLLIN},
        [WAIT_STDERR] = {may_read ? process->child.outputs[1] : -1, POLLIN},
        [WAIT_EXIT] = {process->child.pidfd, POLLIN},
        [WAIT_DOORBELL] = {process->doorbell, POLLIN},
    };
    size_t reader_count = readers_prepare_poll(process, waits + WAIT_READERS);
    table_unlock();
    int ready = poll(waits, WAIT_READERS + reader_count, timeout);
    table_lock();
    if (ready <= 0)
        return;

    readers_handle_poll(process, waits + WAIT_READERS, reader_count);
    for (size_t i = WAIT_STDOUT; i <= WAIT_STDERR; i++) {
        if (waits[i].revents == POLLHUP && !(process->flags & SPAWN_TERMINAL))
            close_fd(&process->child.outputs[i]);
        else if (waits[i].revents)
            read_output(process, i);
    }
    if (waits[WAIT_DOORBELL].revents)
        eventfd_read(process->doorbell, &(eventfd_t){0});
    if (waits[WAIT_EXIT].revents)
        handle_exit(process);
}

static bool has_work(const Process *process)
{
    return !process_has_ended(process) || process->reader_count > 0 ||
           process->child.outputs[0] >= 0 || process->child.outputs[1] >= 0;
}

void supervise(Process *process)
{
    for (readers_send(process); has_work(process); readers_send(process)) {
        wait_and_handle(process, 0);
        table_trim();
    }
    close_fd(&process->doorbell);
}

void supervisor_step(Process *process, int64_t until_ms)
{
    readers_send(process);
    wait_and_handle(process, until_ms);
    table_trim();
}
