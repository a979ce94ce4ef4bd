#include "cli/daemon/dialer_role.h"

#include "base/cleanup.h"
#include "base/portable.h"
#include "base/socket.h"
#include "cli/daemon/privileges.h"
#include "cli/daemon/supervisor.h"
#include "gateway/dialer/dialer.h"
#include "worker/state_dir.h"

#include <fcntl.h>
#include <stdlib.h>

/* Set, to the listener's descriptor, only for the dialer. */
#define LISTENER_VARIABLE "_SPACE_DIALER_LISTENER"

static char **arguments;
static char *socket_path;
static int listener = -1;

bool dialer_role_prepare(char **argv, GError **error)
{
    arguments = g_strdupv(argv);
    socket_path = state_path("run", "dialer.sock");
    g_autofree char *spool = state_path("run", "spool");
    return privileges_give_folder(spool, DIALER_UID, error) &&
           (listener = socket_listen_unix(socket_path, 0600, error)) >= 0;
}

const char *dialer_role_socket(void)
{
    return socket_path;
}

void dialer_role_leave(void)
{
    fd_clear(&listener);
}

bool dialer_role_run(GError **error)
{
    g_autofree char *number = g_strdup_printf("%d", listener);
    g_autofree char *launcher = portable_path("libexec/space-server");
    if (fcntl(listener, F_SETFD, 0) == 0 && setenv(LISTENER_VARIABLE, number, 1) == 0)
        program_exec(launcher ? launcher : "/proc/self/exe", arguments);
    return fail_errno(error, "cannot start the dialer");
}

static bool serve(GError **error)
{
    g_autofree char *spool = state_path("run", "spool");
    return dialer_prepare(error) && privileges_drop(DIALER_UID, error) &&
           dialer_run(listener, spool, error);
}

void dialer_role_resume(void)
{
    const char *number = g_getenv(LISTENER_VARIABLE);
    if (!number)
        return;
    listener = (int)g_ascii_strtoll(number, NULL, 10);
    supervisor_play(&(DaemonRole){"dialer", serve});
}
