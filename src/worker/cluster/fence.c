#include "worker/cluster/fence.h"

#include "base/tool.h"
#include "worker/jail/cgroup.h"

#include <unistd.h>

#define CGROUP_NAME "fence"

/* Its input ends when we do. The names of a VM's other jails have a dash. It needs no program but
 * the shell, since a container's files may be gone by then. */
static const char script[] = "read -r nothing; cd \"$1\" || exit\n"
                             "for name in */; do\n"
                             "    case $name in *-* | " CGROUP_NAME "/) continue ;; esac\n"
                             "    while read -r pid; do [ \"$pid\" = 0 ] || kill -STOP \"$pid\"; "
                             "done < \"$name/cgroup.procs\"\n"
                             "done";

bool fence_remove(GError **error)
{
    return cgroup_remove(CGROUP_NAME, error);
}

/* A terminal's signals are not for it. */
static void leave_session(G_GNUC_UNUSED void *data)
{
    setsid();
}

bool fence_start(GError **error)
{
    g_autofree char *folder = cgroups_folder();
    GPid pid = 0;
    int lifeline = -1; /* never closed */
    return g_spawn_async_with_pipes(
               "/", (char **)ARGV("/bin/sh", "-c", script, "space-fence", folder), (char *[]){NULL},
               G_SPAWN_DO_NOT_REAP_CHILD | G_SPAWN_CLOEXEC_PIPES | G_SPAWN_STDOUT_TO_DEV_NULL |
                   G_SPAWN_STDERR_TO_DEV_NULL,
               leave_session, NULL, &pid, &lifeline, NULL, NULL, error) &&
           cgroup_make_for(CGROUP_NAME, pid, error);
}
