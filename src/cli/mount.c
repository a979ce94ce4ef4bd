#include "base/cleanup.h"
#include "cli/common/mounts.h"
#include "cli/common/usage.h"
#include "cli/verbs.h"
#include "client/names.h"

#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>

/* Before the folders' threads start, so that they block these too. */
static int catch_ending_signals(GError **error)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    int fd = signalfd(-1, &signals, SFD_CLOEXEC);
    return fd >= 0 || fail_errno(error, "signalfd") ? fd : -1;
}

static bool serve_folders(Client *client, char **arguments, GError **error)
{
    g_autofree char *id = names_find_sandbox(client, arguments[0], error);
    auto_fd int signals = id ? catch_ending_signals(error) : -1;
    g_autoptr(Folders) folders =
        signals < 0 ? NULL : mounts_serve(client, id, arguments + 1, error);
    if (!folders)
        return false;
    for (char **text = arguments + 1; *text; text++)
        output_line(*text);

    g_autofree struct pollfd *waits = g_new(struct pollfd, folders->len + 1);
    for (guint i = 0; i < folders->len; i++)
        waits[i] = (struct pollfd){folder_ended_fd(folders->pdata[i]), POLLIN};
    waits[folders->len] = (struct pollfd){signals, POLLIN};
    deadline_poll(waits, folders->len + 1, DEADLINE_NEVER);
    for (guint i = 0; i < folders->len; i++)
        if (waits[i].revents)
            return folder_finish(g_ptr_array_steal_index(folders, i), error);
    return true;
}

int verb_mount(char **argv)
{
    const Usage usage = {"SANDBOX DIR:PATH[:ro]...",
                         "Mounts folders of this machine in a sandbox, live, until Ctrl-C. The "
                         "sandbox can change all that is in them, unless you add :ro.",
                         2, ANY_NUMBER};
    return usage_run(&usage, argv, serve_folders);
}
