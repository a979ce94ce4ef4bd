/* An SSH connection, carried in a WebSocket. */
#include "api/ssh/server.h"
#include "base/cleanup.h"
#include "base/thread.h"
#include "control/guest/guest.h"
#include "http/tunnel.h"

#include <sys/socket.h>

typedef struct {
    WebSocket *socket;
    Stream *plain;
} Carrier;

static bool carry(void *data, GError **error)
{
    const Carrier *carrier = data;
    bool has_run = tunnel_run(carrier->socket, carrier->plain, TUNNEL_SERVER, error);
    stream_abort(carrier->plain);
    return has_run;
}

static bool serve_ssh(ApiCall *call, GError **error)
{
    g_autoptr(Sandbox) sandbox = api_sandbox(call, error);
    if (!sandbox)
        return false;
    if (!websocket_is_requested(call->http->request))
        return fail(error, ERROR_INVALID, "this needs a WebSocket handshake");
    if (!guest_admit(sandbox, GUEST_USE_COMMAND, error))
        return false;
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) < 0)
        return fail(error, ERROR_CAPACITY, "the server has too many streams open");
    auto_fd int inner = ends[0];
    g_autoptr(Stream) outer = stream_new(ends[1]);
    g_autoptr(WebSocket) socket = websocket_accept(call->http, NULL, error);
    if (!socket)
        return false;
    Carrier carrier = {socket, outer};
    Errand *carrying = errand_start(carry, &carrier);
    bool has_served = ssh_server_run(call, sandbox->id, g_steal_fd(&inner), error);
    return errand_finish(carrying, error) && has_served;
}

const Route ssh_routes[] = {
    {"GET", "/v1/sandboxes/{sandbox_id}/ssh", serve_ssh, ROLE_MEMBER},
    {0},
};
