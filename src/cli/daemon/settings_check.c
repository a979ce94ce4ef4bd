#include "cli/daemon/settings_check.h"

#include "api/api.h"
#include "base/cleanup.h"
#include "base/socket.h"
#include "cli/daemon/options.h"
#include "cli/daemon/service.h"
#include "cluster/settings.h"
#include "gateway/dialer/dialer.h"
#include "worker/runtime/cpu_template.h"
#include "worker/runtime/runtime.h"
#include "worker/settings.h"
#include "worker/state_dir.h"

#include <fcntl.h>
#include <string.h>

#define URL_FILE_MAX 1024

/* A socket on the host of `address`, which proves that the daemon could listen there. */
static int try_address(const char *setting, const char *address, bool is_port_ours, GError **error)
{
    int fd = socket_bind_tcp(address, is_port_ours, error);
    if (fd < 0)
        config_blame(error, setting);
    return fd;
}

static bool is_daemons_port(const char *address)
{
    g_autofree char *path = path_join(worker_settings.state_dir, "url");
    g_autofree char *url = file_read(path, URL_FILE_MAX, NULL, NULL);
    const char *port = strrchr(address, ':');
    return url && port && g_str_has_suffix(g_strchomp(url), port);
}

static bool check_api(bool has_daemon, GError **error)
{
    auto_fd int trial = try_address("listen", daemon_listen_address,
                                    has_daemon && is_daemons_port(daemon_listen_address), error);
    g_autofree char *data_dir = path_join(worker_settings.state_dir, "api");
    return trial >= 0 && service_check_settings(error) && api_prepare(trial, data_dir, error);
}

static bool check_worker(GError **error)
{
    const char *runtime = worker_settings.runtime;
    if (runtime && !g_str_equal(runtime, runtime_firecracker.name) &&
        !g_str_equal(runtime, runtime_qemu.name))
        return fail_setting(error, "runtime", "runtime must be firecracker or qemu, not `%s`",
                            runtime);
    auto_fd int kernel =
        worker_settings.kernel ? file_open(worker_settings.kernel, O_RDONLY, 0, error) : -1;
    if (worker_settings.kernel && kernel < 0)
        return config_blame(error, "kernel");
    g_auto(CpuTemplate) template = {0};
    if (!cpu_template_load(worker_settings.cpu_template, &template, error))
        return config_blame(error, "cpu-template");
    return dialer_read_settings(error);
}

static bool check_cluster(bool has_daemon, GError **error)
{
    if (!cluster_settings_check(error))
        return false;
    if (!cluster_settings.role)
        return true;
    auto_fd int trial = try_address("cluster-listen", cluster_settings.listen, has_daemon, error);
    return trial >= 0;
}

bool settings_check(bool has_daemon, GError **error)
{
    if (state_dir_check(error) && check_cluster(has_daemon, error) &&
        (cluster_role_is("api") || check_worker(error)) &&
        (cluster_role_is("worker") || check_api(has_daemon, error)))
        return true;
    /* A message that begins with its setting's name needs no fail_setting. */
    g_autofree char *word = g_strndup((*error)->message, strcspn((*error)->message, ": "));
    return config_blame(error, word);
}
