#include "agent/process/health.h"

#include "agent/process/table.h"
#include "agent/system.h"

#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/wait.h>

#define READY_FIRST_PAUSE_MS 50
#define READY_LONGEST_PAUSE_MS 2000

struct Checker {
    const ServiceCheck *check;
    SpawnSpec spec;
    bool is_path_exact;
    Health *health;
    int stop; /* an eventfd */
    pthread_t thread;
};

typedef struct {
    uint32_t exit_code;
    char output[SERVICE_TEXT_MAX + 1];
    size_t size;
} Outcome;

/* Keeps the start, with a space for each NUL. */
static void read_output(int *fd, Outcome *outcome)
{
    char buffer[SERVICE_TEXT_MAX];
    ssize_t count = read(*fd, buffer, sizeof buffer);
    if (count == 0 || (count < 0 && errno != EAGAIN))
        close_fd(fd);
    for (ssize_t i = 0; i < count && outcome->size < SERVICE_TEXT_MAX; i++)
        outcome->output[outcome->size++] = (char)(buffer[i] ? buffer[i] : ' ');
}

/* False if its time is up first, or the checker is stopped. */
static bool await_exit(const Checker *checker, Child *child, Outcome *outcome)
{
    int64_t deadline = monotonic_ms() + (int64_t)checker->check->timeout_ms;
    for (;;) {
        struct pollfd waits[] = {{child->outputs[0], POLLIN},
                                 {child->outputs[1], POLLIN},
                                 {child->pidfd, POLLIN},
                                 {checker->stop, POLLIN}};
        poll(waits, COUNT_OF(waits), poll_timeout(deadline));
        for (size_t i = 0; i < COUNT_OF(child->outputs); i++)
            if (waits[i].revents)
                read_output(&child->outputs[i], outcome);
        if (waits[2].revents || waits[3].revents || monotonic_ms() >= deadline)
            return waits[2].revents != 0;
    }
}

static void run_check(const Checker *checker, Outcome *outcome)
{
    Connection refusal = {.fd = -1};
    Child child = CHILD_NONE;
    Cgroup *cgroup = cgroup_acquire();
    bool was_killed = false;
    if (cgroup ? launch(&refusal, &checker->spec, checker->is_path_exact, cgroup, &child)
               : reply_errno(&refusal, "cannot make a cgroup")) {
        was_killed = !await_exit(checker, &child, outcome);
        if (was_killed) {
            kill(child.pid, SIGKILL);
            cgroup_kill(cgroup_number(cgroup));
            snprintf(outcome->output, sizeof outcome->output, "the check timed out");
        }
        int status = 0;
        waitpid(child.pid, &status, 0);
        outcome->exit_code = WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
        child_close(&child);
    } else {
        outcome->exit_code = EXIT_CODE_CANNOT_RUN;
        connection_take_error(&refusal, outcome->output, sizeof outcome->output);
    }
    if (cgroup)
        cgroup_release(cgroup, !was_killed);
}

/* Returns the new status. */
static HealthStatus record(const Checker *checker, const Outcome *outcome, bool is_forgiven)
{
    SCOPE_TABLE_LOCK;
    Health *health = checker->health;
    if (outcome->exit_code == 0) {
        health->status = HEALTH_HEALTHY;
        health->failing_streak = 0;
    } else if (!is_forgiven && ++health->failing_streak >= checker->check->retries) {
        health->status = HEALTH_UNHEALTHY;
    }
    health->checked_at = realtime_microseconds();
    health->exit_code = outcome->exit_code;
    memcpy(health->output, outcome->output, sizeof health->output);
    table_notify();
    return health->status;
}

/* False once the checker is stopped. */
static bool rest(const Checker *checker, uint64_t duration_ms)
{
    int64_t deadline = monotonic_ms() + (int64_t)duration_ms;
    return poll(&(struct pollfd){checker->stop, POLLIN}, 1, poll_timeout(deadline)) <= 0;
}

static void check_readiness(const Checker *checker)
{
    for (uint64_t pause = READY_FIRST_PAUSE_MS; rest(checker, pause);) {
        Outcome outcome = {0};
        run_check(checker, &outcome);
        if (!rest(checker, 0) || record(checker, &outcome, true) == HEALTH_HEALTHY)
            return;
        if (pause < READY_LONGEST_PAUSE_MS)
            pause += pause / 4;
    }
}

static void check_health(const Checker *checker)
{
    const ServiceCheck *check = checker->check;
    int64_t period_end = monotonic_ms() + (int64_t)check->start_period_ms;
    while (rest(checker,
                monotonic_ms() < period_end ? check->start_interval_ms : check->interval_ms)) {
        bool is_early = monotonic_ms() < period_end;
        Outcome outcome = {0};
        run_check(checker, &outcome);
        if (rest(checker, 0) && record(checker, &outcome, is_early) != HEALTH_STARTING)
            period_end = 0;
    }
}

static void *run_checker(void *data)
{
    const Checker *checker = data;
    (checker->check->interval_ms ? check_health : check_readiness)(checker);
    return NULL;
}

Checker *checker_start(const ServiceCheck *check, const SpawnSpec *service, bool is_path_exact,
                       Health *health)
{
    Checker *checker = malloc(sizeof *checker);
    if (!checker)
        return NULL;
    *checker = (Checker){check, *service, is_path_exact, health, eventfd(0, EFD_CLOEXEC)};
    checker->spec.arguments = check->arguments;
    checker->spec.flags = 0;
    if (checker->stop >= 0 && pthread_create(&checker->thread, NULL, run_checker, checker) == 0)
        return checker;
    close_fd(&checker->stop);
    free(checker);
    return NULL;
}

void checker_stop(Checker *checker)
{
    if (!checker)
        return;
    eventfd_write(checker->stop, 1);
    table_unlock();
    pthread_join(checker->thread, NULL);
    table_lock();
    close_fd(&checker->stop);
    free(checker);
}
