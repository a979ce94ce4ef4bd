#include "agent/shutdown.h"

#include "agent/build_mounts.h"
#include "agent/environment/hooks.h"
#include "agent/process/cgroup.h"
#include "agent/process/services.h"
#include "agent/process/table.h"
#include "agent/run_directory.h"
#include "agent/system.h"
#include "agent/trust/trust.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/ioctl.h>

#include <linux/fs.h>

#define GRACE_MS 5000

/* An interactive shell ignores SIGTERM. */
static void hang_up_terminals(void)
{
    SCOPE_TABLE_LOCK;
    uint64_t position = 0;
    for (const Process *process; (process = table_next(&position));)
        if (process->flags & SPAWN_TERMINAL && process_is_running(process))
            kill(-process->child.pid, SIGHUP);
}

/* Unlike a read-only remount, freezing works while files are still open for writing. */
bool shutdown_guest(void)
{
    services_stop_all();
    kill(-1, SIGTERM);
    hang_up_terminals();
    cgroups_await_empty(GRACE_MS);
    kill(-1, SIGKILL);
    cgroups_await_empty(GRACE_MS);
    build_mounts_undo();
    trust_remove();
    hooks_remove();
    run_directory_save();
    sync();
    auto_fd int root = open("/", O_RDONLY | O_CLOEXEC);
    return root >= 0 && (ioctl(root, FIFREEZE, 0) == 0 || errno == EBUSY);
}
