/* The guest's PID 1. The main thread boots the system and then reaps orphans; the server's threads
 * do all else. The kernel also runs this program as its modprobe. */
#include "agent/boot.h"
#include "agent/handshake.h"
#include "agent/modules.h"
#include "agent/network.h"
#include "agent/process/cgroup.h"
#include "agent/server.h"
#include "agent/system.h"

#include <malloc.h>
#include <sched.h>
#include <signal.h>
#include <sys/wait.h>

/* Kept rather than given back, since each page that returns costs a fault. */
#define HEAP_SLACK (1 << 20)

/* __WNOTHREAD leaves each command to the thread that started it. */
static _Noreturn void reap_orphans(const sigset_t *child_signal)
{
    for (;;) {
        sigwaitinfo(child_signal, NULL);
        while (waitpid(-1, NULL, WNOHANG | __WNOTHREAD) > 0)
            continue;
    }
}

int main(int argc, char **argv)
{
    if (getpid() != 1)
        return argc > 1 && modules_probe(argv[argc - 1]) ? EXIT_SUCCESS : EXIT_FAILURE;

    /* No other signal needs care: the kernel drops those that PID 1 has no handler for. */
    sigset_t child_signal;
    sigemptyset(&child_signal);
    sigaddset(&child_signal, SIGCHLD);
    sigprocmask(SIG_BLOCK, &child_signal, NULL);
    mallopt(M_ARENA_MAX, 1);
    mallopt(M_TRIM_THRESHOLD, HEAP_SLACK);

    boot_system();
    /* Being woken must not interrupt a command, which is often about to end anyway. */
    sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){0});
    cgroups_init();
    handshake_init();
    server_start(network_start());
    reap_orphans(&child_signal);
}
