#include "cli/daemon/supervisor.h"

#include "base/clock.h"
#include "base/log.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

#define EXIT_GAVE_UP 3
#define RESTART_DELAY MILLISECONDS(100)

void supervisor_play(const DaemonRole *role)
{
    char title[16];
    g_snprintf(title, sizeof title, "space-%s", role->name);
    prctl(PR_SET_NAME, title);
    log_init(role->name);
    g_autoptr(GError) error = NULL;
    if (!role->run(&error))
        log_error("%s", error->message);
#ifdef __SANITIZE_ADDRESS__
    __lsan_do_leak_check();
#endif
    /* Other threads still run, so the libraries must not be torn down. */
    _exit(error ? EXIT_GAVE_UP : EXIT_SUCCESS);
}

_Noreturn static void run_child(const DaemonRole *role, pid_t parent)
{
    /* The terminal's signals are the supervisor's to pass on. */
    setpgid(0, 0);
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent)
        _exit(EXIT_FAILURE);
    supervisor_play(role);
}

static bool start(DaemonRole *role)
{
    pid_t parent = getpid();
    role->pid = fork();
    if (role->pid == 0)
        run_child(role, parent);
    if (role->pid < 0)
        log_error("cannot start the %s: %s", role->name, g_strerror(errno));
    return role->pid > 0;
}

static bool restart_ended(DaemonRole *roles)
{
    for (DaemonRole *role = roles; role->name; role++) {
        int status = 0;
        if (waitpid(role->pid, &status, WNOHANG) != role->pid)
            continue;
        role->pid = 0;
        if (WIFEXITED(status) && WEXITSTATUS(status) == EXIT_GAVE_UP)
            return false;
        log_warning("the %s has ended (%s); starting it again", role->name,
                    WIFSIGNALED(status) ? g_strsignal(WTERMSIG(status)) : "it exited");
        g_usleep(RESTART_DELAY);
        if (!start(role))
            return false;
    }
    return true;
}

static bool stop_all(DaemonRole *roles, int ending)
{
    bool all_ended_well = true;
    for (DaemonRole *role = roles; role->name; role++) {
        int status = 0;
        if (role->pid <= 0)
            continue;
        kill(role->pid, ending == SIGPWR && role->hears_power_signal ? SIGPWR : SIGTERM);
        waitpid(role->pid, &status, 0);
        all_ended_well = all_ended_well && (status == 0 || WTERMSIG(status) == SIGTERM);
    }
    return all_ended_well;
}

int supervisor_run(DaemonRole *roles)
{
    sigset_t signals;
    sigemptyset(&signals);
    for (const int *number = (const int[]){SIGCHLD, SIGHUP, SIGINT, SIGPWR, SIGTERM, 0}; *number;
         number++)
        sigaddset(&signals, *number);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    (void)signal(SIGPIPE, SIG_IGN);
    (void)signal(SIGTTOU, SIG_IGN);

    bool is_well = true;
    for (DaemonRole *role = roles; is_well && role->name; role++)
        is_well = start(role);
    int received = SIGCHLD;
    while (is_well && sigwait(&signals, &received) == 0 && received == SIGCHLD)
        is_well = restart_ended(roles);
    return stop_all(roles, received) && is_well ? EXIT_SUCCESS : EXIT_FAILURE;
}
