/* The tunnel through which a client serves one of its folders to a sandbox. */
#include "api/query.h"
#include "base/thread.h"
#include "control/volume/folder.h"
#include "http/tunnel.h"

#define KEY_CHECK_PERIOD SECONDS(5)

typedef struct {
    const ApiCall *call;
    Stream *guest;
} Tunnel;

/* Until the tunnel has ended, which hangs the guest's connection up. */
static bool cut_if_revoked(void *data, G_GNUC_UNUSED GError **error)
{
    const Tunnel *tunnel = data;
    while (deadline_wait_fd(deadline_in(KEY_CHECK_PERIOD), stream_fd(tunnel->guest), 0) == 0) {
        g_autoptr(GError) refusal = NULL;
        if (!api_check_still_admitted(tunnel->call, &refusal) &&
            error_is(refusal, ERROR_UNAUTHORIZED))
            stream_abort(tunnel->guest);
    }
    return true;
}

static bool read_required(const ApiCall *call, const char *name, char **ret, GError **error)
{
    return http_request_query(call->http->request, name, ret, error) &&
           (*ret || fail_field(error, name, "the query has no `%s`", name));
}

static bool serve_folder(ApiCall *call, GError **error)
{
    g_autofree char *path = NULL;
    g_autofree char *source = NULL;
    FolderRequest request = {.wakes = true};
    g_autoptr(Sandbox) sandbox = api_sandbox(call, error);
    if (!sandbox || !read_required(call, "path", &path, error) ||
        !read_required(call, "source", &source, error) ||
        !api_query_bool(call, "read_only", &request.is_read_only, error) ||
        !api_query_bool(call, "wake", &request.wakes, error))
        return false;
    if (!websocket_is_requested(call->http->request))
        return fail(error, ERROR_INVALID, "this needs a WebSocket handshake");
    request.path = path;
    request.source = source;
    g_autoptr(Guest) guest = folder_mount(sandbox, &request, error);
    g_autoptr(WebSocket) socket = guest ? websocket_accept(call->http, NULL, error) : NULL;
    if (!socket)
        return false;
    Tunnel tunnel = {call, guest_stream(guest)};
    Errand *checking = errand_start(cut_if_revoked, &tunnel);
    bool has_run = tunnel_run(socket, tunnel.guest, TUNNEL_SERVER, error);
    stream_abort(tunnel.guest);
    errand_finish(checking, NULL);
    return has_run;
}

const Route folder_routes[] = {
    {"GET", "/v1/sandboxes/{sandbox_id}/folder", serve_folder, ROLE_MEMBER},
    {0},
};
