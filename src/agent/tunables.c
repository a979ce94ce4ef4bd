#include "agent/tunables.h"

#include "agent/system.h"

#include <fcntl.h>
#include <sys/resource.h>

static const struct {
    const char *name, *value;
} sysctls[] = {
    {"fs/inotify/max_user_watches", "524288"},
    {"fs/inotify/max_user_instances", "1024"},
    {"fs/file-max", "9223372036854775807"},
    {"fs/aio-max-nr", "1048576"},
    {"vm/max_map_count", "1048576"},
    /* As in a container, which is what images are made for: any user may ping, and listen on 80. */
    {"net/ipv4/ping_group_range", "0 2147483647"},
    {"net/ipv4/ip_unprivileged_port_start", "0"},
};

void tunables_apply(void)
{
    auto_fd int directory = open("/proc/sys", O_PATH | O_CLOEXEC);
    for (size_t i = 0; i < COUNT_OF(sysctls); i++)
        if (!write_setting(directory, sysctls[i].name, sysctls[i].value))
            report_failure("set %s", sysctls[i].name);

    struct rlimit files = {.rlim_cur = 65536, .rlim_max = 1048576};
    require(setrlimit(RLIMIT_NOFILE, &files) == 0, "raise the limit on open files");
}
