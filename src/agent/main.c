/* The guest's PID 1. The main thread boots the system and then reaps orphans; the server's threads
 * do all else. The kernel also runs this program as its modprobe. */
#include "agent/boot.h"
#include "agent/handshake.h"
#include "agent/modules.h"
#include "agent/mount/mounts.h"
#include "agent/network.h"
#include "agent/process/cgroup.h"
#include "agent/server.h"
#include "agent/shutdown.h"
#include "agent/system.h"

#include <malloc.h>
#include <sched.h>
#include <signal.h>
#include <sys/reboot.h>
#include <sys/wait.h>

/* Kept rather than given back, since each page that returns costs a fault. */
#define HEAP_SLACK (1 << 20)

/* __WNOTHREAD leaves each command to the thread that started it. */
static void reap_orphans_until_power_off(const sigset_t *signals)
{
    for (int number = 0; number != SIGUSR1 && number != SIGUSR2;) {
        number = sigwaitinfo(signals, NULL);
        while (waitpid(-1, NULL, WNOHANG | __WNOTHREAD) > 0)
            continue;
    }
}

int main(int argc, char **argv)
{
    if (getpid() != 1)
        return argc > 1 && modules_probe(argv[argc - 1]) ? EXIT_SUCCESS : EXIT_FAILURE;

    /* BusyBox's halt and poweroff send the last two. No other signal needs care: the kernel drops
     * those that PID 1 has no handler for. */
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    sigaddset(&signals, SIGUSR1);
    sigaddset(&signals, SIGUSR2);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    mallopt(M_ARENA_MAX, 1);
    mallopt(M_TRIM_THRESHOLD, HEAP_SLACK);

    boot_system();
    /* Being woken must not interrupt a command, which is often about to end anyway. */
    sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){0});
    cgroups_init();
    mounts_init();
    handshake_init();
    server_start(network_start());
    reap_orphans_until_power_off(&signals);
    shutdown_guest();
    return reboot(RB_AUTOBOOT);
}
