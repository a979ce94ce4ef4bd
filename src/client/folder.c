#include "client/folder.h"

#include "base/cleanup.h"
#include "base/id.h"
#include "base/thread.h"
#include "client/attach_socket.h"
#include "http/tunnel.h"
#include "share/server.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/socket.h>

/* Well within the time for which the guest's calls wait for us. */
#define RETRY_PERIOD MILLISECONDS(500)
#define HANG_UP_TIMEOUT SECONDS(2)

struct Folder {
    Client *client;
    char *route; /* with its query */
    ShareOptions options;
    int ended_fd;
    AttachSocket attached;
    Errand *serving;
};

typedef struct {
    WebSocket *socket;
    Stream *end;
} Carriage;

static bool carry(void *data, GError **error)
{
    const Carriage *carriage = data;
    bool has_run = tunnel_run(carriage->socket, carriage->end, TUNNEL_CLIENT, error);
    stream_abort(carriage->end);
    return has_run;
}

/* True if it was told to stop. */
static bool serve_connection(Folder *folder, GError **error)
{
    g_auto(AttachSocket) attached = folder->attached;
    folder->attached = (AttachSocket){0};
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno(error, "socketpair");
    g_autoptr(Stream) guest = stream_new(ends[0]);
    g_autoptr(Stream) tunnel_end = stream_new(ends[1]);
    Carriage carriage = {attached.socket, tunnel_end};
    Errand *carrying = errand_start(carry, &carriage);
    bool is_stopped = share_serve(guest, &folder->options, error);
    /* The guest answers a farewell by hanging up. */
    if (is_stopped)
        deadline_wait_fd(deadline_in(HANG_UP_TIMEOUT), ends[0], POLLRDHUP);
    stream_abort(guest);
    stream_abort(attached.stream);
    errand_finish(carrying, NULL);
    return is_stopped;
}

static bool connect_folder(Folder *folder, bool wakes, GError **error)
{
    g_autofree char *route = g_strconcat(folder->route, wakes ? "" : "&wake=false", NULL);
    g_auto(AttachSocket) attached = {0};
    if (!attach_socket_open_route(folder->client, route, NULL, &attached, error))
        return false;
    folder->attached = attached;
    attached = (AttachSocket){0};
    return true;
}

static bool may_come_back(const GError *error)
{
    return client_error_is_passing(error) ||
           (g_strcmp0(error_detail(error, "reason"), "sandbox_not_running") == 0);
}

static bool serve_until_stopped(Folder *folder, GError **error)
{
    for (;;) {
        g_autoptr(GError) cause = NULL;
        if (folder->attached.socket && serve_connection(folder, &cause))
            return true;
        if (cause && !error_is(cause, ERROR_CLOSED)) {
            g_propagate_error(error, g_steal_pointer(&cause));
            return false;
        }
        g_clear_error(&cause);
        if (deadline_wait_fd(deadline_in(RETRY_PERIOD), folder->options.stop_fd, POLLIN) > 0)
            return true;
        if (!connect_folder(folder, false, &cause) && !may_come_back(cause)) {
            g_propagate_error(error, g_steal_pointer(&cause));
            return false;
        }
    }
}

static bool serve(void *data, GError **error)
{
    Folder *folder = data;
    bool is_stopped = serve_until_stopped(folder, error);
    eventfd_write(folder->ended_fd, 1);
    return is_stopped;
}

void folder_allow_many_descriptors(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
}

Folder *folder_start(const Client *client, const char *sandbox_id, const FolderSpec *spec,
                     GError **error)
{
    int root_fd = open(spec->directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (root_fd < 0) {
        error_set(error, ERROR_INVALID, "cannot mount %s: %s", spec->directory, g_strerror(errno));
        return NULL;
    }
    folder_allow_many_descriptors();
    g_autofree char *source = spec->name ? g_strdup(spec->name) : random_hex(16);
    Folder *folder = g_new(Folder, 1);
    *folder =
        (Folder){client_copy(client),
                 client_path("/v1/sandboxes/%s/folder?path=%s&source=%s&read_only=%s", sandbox_id,
                             spec->path, source, spec->is_read_only ? "true" : "false"),
                 {root_fd, spec->is_read_only, NULL, eventfd(0, EFD_CLOEXEC)},
                 eventfd(0, EFD_CLOEXEC)};
    if (!((folder->options.stop_fd >= 0 && folder->ended_fd >= 0) ||
          fail_errno(error, "eventfd")) ||
        !connect_folder(folder, true, error)) {
        folder_finish(folder, NULL);
        return NULL;
    }
    folder->serving = errand_start(serve, folder);
    return folder;
}

int folder_ended_fd(const Folder *folder)
{
    return folder->ended_fd;
}

bool folder_finish(Folder *folder, GError **error)
{
    eventfd_write(folder->options.stop_fd, 1);
    bool was_serving = !folder->serving || errand_finish(folder->serving, error);
    attach_socket_done(&folder->attached);
    fd_clear(&folder->options.root_fd);
    fd_clear(&folder->options.stop_fd);
    fd_clear(&folder->ended_fd);
    client_free(folder->client);
    g_free(folder->route);
    g_free(folder);
    return was_serving;
}
