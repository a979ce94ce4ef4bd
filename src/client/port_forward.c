#include "client/port_forward.h"

#include "base/cleanup.h"
#include "base/socket.h"
#include "base/thread.h"
#include "client/attach_socket.h"
#include "http/tunnel.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

/* A token lasts five minutes. */
#define SESSION_USE_TIME MINUTES(4)

/* Counted: each connection has a reference. */
struct PortForward {
    Client *client;
    char *sandbox_id;
    int port, listener;
    void (*report)(const GError *error);
    GThread *accepting;
    GMutex lock; /* for `client`'s requests, and the two below */
    json_t *session;
    int64_t session_time;
};

typedef struct {
    PortForward *forward;
    int fd;
} Visit;

static void clear_forward(void *data)
{
    PortForward *forward = data;
    client_free(forward->client);
    g_free(forward->sandbox_id);
    json_decref(forward->session);
    g_mutex_clear(&forward->lock);
}

static json_t *current_session(PortForward *forward, GError **error)
{
    SCOPE_LOCK(&forward->lock);
    if (!forward->session || clock_now() - forward->session_time > SESSION_USE_TIME) {
        g_autofree char *path = client_path("/v1/sandboxes/%s/port-sessions", forward->sandbox_id);
        auto_json json_t *request = json_pack("{si,ss}", "port", forward->port, "protocol", "tcp");
        json_decref(forward->session);
        forward->session_time = clock_now();
        forward->session = client_call(forward->client, "POST", path, request, error);
    }
    return json_deep_copy(forward->session);
}

static bool carry(PortForward *forward, Stream *visitor, GError **error)
{
    auto_json json_t *session = current_session(forward, error);
    const char *id = json_get_string(session, "id");
    if (!id)
        return session && fail(error, ERROR_PROTOCOL, "the server named no session");
    const char *token = json_get_string(json_object_get(session, "attach"), "token");
    g_auto(AttachSocket) attached = {0};
    return attach_socket_open(forward->client, id, token, "?half_close=true", &attached, error) &&
           tunnel_run(attached.socket, visitor, TUNNEL_CLIENT, error);
}

static void end_visit(Visit *visit, const GError *error)
{
    if (error && visit->forward->report)
        visit->forward->report(error);
    fd_clear(&visit->fd);
    g_atomic_rc_box_release_full(visit->forward, clear_forward);
    g_free(visit);
}

static void *serve_visit(void *data)
{
    Visit *visit = data;
    setsockopt(visit->fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    g_autoptr(Stream) visitor = stream_new(g_steal_fd(&visit->fd));
    g_autoptr(GError) error = NULL;
    carry(visit->forward, visitor, &error);
    end_visit(visit, error);
    return NULL;
}

static void *accept_visits(void *data)
{
    PortForward *forward = data;
    for (int fd; (fd = socket_accept(forward->listener)) >= 0;) {
        Visit *visit = g_new(Visit, 1);
        *visit = (Visit){g_atomic_rc_box_acquire(forward), fd};
        g_autoptr(GError) error = NULL;
        if (!thread_start("visit", serve_visit, visit, &error))
            end_visit(visit, error);
    }
    return NULL;
}

PortForward *port_forward_start(const Client *client, const char *sandbox_id, int port,
                                int listener, void (*report)(const GError *error), GError **error)
{
    PortForward *forward = g_atomic_rc_box_new(PortForward);
    *forward = (PortForward){client_copy(client), g_strdup(sandbox_id), port, listener, report};
    g_mutex_init(&forward->lock);
    forward->accepting = g_thread_try_new("accept", accept_visits, forward, error);
    if (forward->accepting)
        return forward;
    port_forward_stop(forward);
    return NULL;
}

void port_forward_stop(PortForward *forward)
{
    shutdown(forward->listener, SHUT_RDWR);
    if (forward->accepting)
        g_thread_join(forward->accepting);
    fd_clear(&forward->listener);
    g_atomic_rc_box_release_full(forward, clear_forward);
}

int port_forward_listen(const char *host, int *port, GError **error)
{
    if (!g_hostname_is_ip_address(host)) {
        error_set(error, ERROR_INVALID, "\"%s\" is not an IP address", host);
        return -1;
    }
    g_autofree char *wanted = g_strdup_printf(strchr(host, ':') ? "[%s]:%d" : "%s:%d", host, *port);
    int listener = socket_listen_tcp(wanted, error);
    if (listener >= 0) {
        g_autofree char *bound = socket_local_address(listener);
        g_free(socket_address_split(bound, port));
    }
    return listener;
}
