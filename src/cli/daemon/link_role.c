#include "cli/daemon/link_role.h"

#include "base/cleanup.h"
#include "base/socket.h"
#include "cli/daemon/dialer_role.h"
#include "cli/daemon/privileges.h"
#include "cli/daemon/service.h"
#include "cluster/link.h"
#include "cluster/settings.h"
#include "worker/state_dir.h"

static LinkLaunch launch = {.listener = -1, .worker_listener = -1};
static char *socket_path;

bool link_role_prepare(const char *data_dir, const char *worker_socket, GError **error)
{
    launch.data_dir = data_dir;
    launch.worker_socket = worker_socket;
    socket_path = state_path("run", "link.sock");
    return (launch.worker_listener = socket_listen_unix(socket_path, 0600, error)) >= 0 &&
           (launch.listener = socket_listen_tcp(cluster_settings.listen, error)) >= 0;
}

const char *link_role_socket(void)
{
    return socket_path;
}

void link_role_leave(void)
{
    fd_clear(&launch.listener);
    fd_clear(&launch.worker_listener);
}

bool link_role_run(GError **error)
{
    dialer_role_leave();
    service_notify_ready();
    return privileges_drop(API_UID, error) && link_run(&launch, error);
}
