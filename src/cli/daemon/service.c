#include "cli/daemon/service.h"

#include "base/cleanup.h"
#include "base/log.h"
#include "worker/state_dir.h"

#include <grp.h>
#include <stddef.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

static const char *group_name;

const Setting service_setting_table[] = {
    {"group", SETTING_STRING, &group_name,
     "A group whose members may use the CLI without sudo, with the first API key"},
    {0},
};

static const struct group *find_group(GError **error)
{
    const struct group *group = getgrnam(group_name);
    if (!group)
        (void)fail_setting(error, "group", "there is no group `%s`; make it with groupadd",
                           group_name);
    return group;
}

bool service_check_settings(GError **error)
{
    return !group_name || find_group(error);
}

bool service_share_token(const char *token, GError **error)
{
    g_autofree char *path = state_path("group.token");
    if (!group_name)
        return tree_remove(path, error);
    const struct group *group = find_group(error);
    if (!group)
        return false;
    g_autofree char *line = g_strconcat(token, "\n", NULL);
    if (!file_ensure(path, line, strlen(line), 0600, error))
        return false;
    return (chown(path, 0, group->gr_gid) == 0 && chmod(path, 0640) == 0) ||
           fail_errno(error, "cannot give %s to the group `%s`", path, group_name);
}

void service_notify_ready(void)
{
    static const char message[] = "READY=1";
    const char *name = g_getenv("NOTIFY_SOCKET");
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (!name ||
        g_strlcpy(address.sun_path, name, sizeof address.sun_path) >= sizeof address.sun_path)
        return;
    if (*name == '@')
        address.sun_path[0] = '\0';
    auto_fd int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (sendto(fd, message, strlen(message), 0, (struct sockaddr *)&address,
               offsetof(struct sockaddr_un, sun_path) + strlen(name)) < 0)
        log_warning("cannot tell systemd that the daemon is ready: %s", g_strerror(errno));
}
