/* The tunnel through which a client serves one of its folders to a sandbox. */
#include "api/query.h"
#include "control/volume/folder.h"
#include "http/tunnel.h"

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
    return socket && tunnel_run(socket, guest_stream(guest), TUNNEL_SERVER, error);
}

const Route folder_routes[] = {
    {"GET", "/v1/sandboxes/{sandbox_id}/folder", serve_folder, ROLE_MEMBER},
    {0},
};
