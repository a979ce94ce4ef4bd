#include "http/tunnel.h"

#define BUFFER_SIZE 65536
/* Pings keep proxies on the way from dropping a quiet tunnel. */
#define PING_PERIOD SECONDS(30)
#define STALL_TIMEOUT HOURS(1)

typedef struct {
    WebSocket *socket;
    Stream *plain;
    TunnelEnd end;
    int is_closed, is_over;
} Tunnel;

/* Until the other direction has ended too, or the connection has broken. */
static void await_hang_up(const Tunnel *tunnel)
{
    while (deadline_wait_fd(deadline_in(PING_PERIOD), stream_fd(tunnel->plain), 0) == 0 &&
           websocket_send(tunnel->socket, WEBSOCKET_PING, "", 0, deadline_in(STALL_TIMEOUT), NULL))
        continue;
}

static void *carry_outward(void *data)
{
    Tunnel *tunnel = data;
    g_autofree char *buffer = g_malloc(BUFFER_SIZE);
    ssize_t count = 0;
    for (bool is_open = true; is_open;) {
        g_autoptr(GError) cause = NULL;
        count = stream_read(tunnel->plain, buffer, BUFFER_SIZE, deadline_in(PING_PERIOD), &cause);
        is_open = (count > 0 || error_is(cause, ERROR_TIMEOUT)) &&
                  websocket_send(tunnel->socket, count > 0 ? WEBSOCKET_BINARY : WEBSOCKET_PING,
                                 buffer, (size_t)MAX(count, 0), deadline_in(STALL_TIMEOUT), NULL);
    }
    if (count == 0 && tunnel->end != TUNNEL_SERVER && !g_atomic_int_get(&tunnel->is_over)) {
        websocket_send(tunnel->socket, WEBSOCKET_BINARY, "", 0, deadline_in(STALL_TIMEOUT), NULL);
        if (tunnel->end == TUNNEL_CLIENT)
            return NULL;
        await_hang_up(tunnel);
    }
    websocket_close(tunnel->socket, count == 0 ? WEBSOCKET_NORMAL : WEBSOCKET_INTERNAL_ERROR);
    g_atomic_int_set(&tunnel->is_closed, true);
    return NULL;
}

static void carry_inward(Tunnel *tunnel)
{
    for (bool can_write = true;;) {
        g_autoptr(GError) cause = NULL;
        g_autoptr(GBytes) message =
            websocket_receive(tunnel->socket, NULL, deadline_in(PING_PERIOD), &cause);
        if (!message && (!error_is(cause, ERROR_TIMEOUT) || g_atomic_int_get(&tunnel->is_closed)))
            return;
        size_t size = 0;
        const void *bytes = message ? g_bytes_get_data(message, &size) : NULL;
        if (message && size == 0)
            stream_end_writing(tunnel->plain);
        /* A guest's server that has stopped reading may still have an answer on its way out. */
        can_write =
            can_write && stream_write(tunnel->plain, bytes, size, deadline_in(STALL_TIMEOUT), NULL);
        if (!can_write && (tunnel->end == TUNNEL_CLIENT || g_atomic_int_get(&tunnel->is_closed)))
            return;
    }
}

bool tunnel_run(WebSocket *socket, Stream *plain, TunnelEnd end, GError **error)
{
    Tunnel tunnel = {socket, plain, end};
    GThread *outward = g_thread_try_new("tunnel", carry_outward, &tunnel, error);
    if (!outward)
        return false;
    carry_inward(&tunnel);
    g_atomic_int_set(&tunnel.is_over, true);
    stream_abort(plain);
    g_thread_join(outward);
    return true;
}
