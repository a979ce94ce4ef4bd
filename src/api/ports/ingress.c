#include "api/ports/ingress.h"

#include "api/errors.h"
#include "base/cleanup.h"
#include "base/log.h"
#include "control/guest/command.h"
#include "control/guest/session.h"
#include "http/tunnel.h"

#define IDLE_TIMEOUT HOURS(1)

struct Ingress {
    GList link;
    HttpExchange *exchange;
    char *key;
    char *sandbox_id; /* once it has been let in */
    const HttpProxy *hooks;
    bool is_confined;
};

static GMutex lock;
static GQueue all;

static void cut(const char *key)
{
    SCOPE_LOCK(&lock);
    for (const GList *link = all.head; link; link = link->next) {
        const Ingress *ingress = link->data;
        if (g_str_equal(ingress->key, key))
            stream_abort(ingress->exchange->stream);
    }
}

static void *listen_for_revocations(void *unused)
{
    bus_listen(TOPIC_SESSION, cut);
    bus_listen(TOPIC_PORT, cut);
    return unused;
}

Ingress *ingress_begin(HttpExchange *exchange, const char *key)
{
    static GOnce once = G_ONCE_INIT;
    (void)g_once(&once, listen_for_revocations, NULL);
    http_strip_hop_by_hop(exchange->request);
    Ingress *ingress = g_new(Ingress, 1);
    *ingress = (Ingress){{ingress}, exchange, g_strdup(key)};
    SCOPE_LOCK(&lock);
    g_queue_push_tail_link(&all, &ingress->link);
    return ingress;
}

void ingress_end(Ingress *ingress)
{
    SCOPE_LOCK(&lock);
    g_queue_unlink(&all, &ingress->link);
    g_free(ingress->key);
    g_free(ingress->sandbox_id);
    g_free(ingress);
}

/* One busy public port must not use up the connections of the whole API. */
static bool let_in(Ingress *ingress, const char *sandbox_id, GError **error)
{
    SCOPE_LOCK(&lock);
    int count = 0;
    for (const GList *link = all.head; link; link = link->next)
        count += g_strcmp0(((const Ingress *)link->data)->sandbox_id, sandbox_id) == 0;
    if (count >= INGRESS_MAX_CONNECTIONS)
        return fail(error, ERROR_RATE_LIMITED, "the sandbox's ports have %d connections already",
                    INGRESS_MAX_CONNECTIONS);
    ingress->sandbox_id = g_strdup(sandbox_id);
    return true;
}

static bool blame_guest(GError **error, int status)
{
    api_error_set_status(error, status);
    api_error_set_code(error, "upstream_error");
    return false;
}

static Guest *dial(Ingress *ingress, Port port, GError **error)
{
    if (!let_in(ingress, port.sandbox_id, error))
        return NULL;
    bool lacks_variables = false;
    Guest *guest = agent_dial_service(port.sandbox_id, port.number, &lacks_variables, error);
    g_autoptr(GError) cause = NULL;
    if (lacks_variables && !command_send_variables(port.sandbox_id, &cause))
        log_warning("%s: cannot send its variables: %s", port.sandbox_id, cause->message);
    if (!guest && error_detail(*error, "errno"))
        blame_guest(error, 502);
    return guest;
}

bool ingress_is_secure(const HttpExchange *exchange)
{
    return exchange->is_tls ||
           http_header_has_token(exchange->request, "X-Forwarded-Proto", "https");
}

static void remove_headers(HttpHead *head, const char *const *names)
{
    for (; *names; names++)
        http_header_remove(head, *names);
}

static bool on_response(HttpHead *response, void *data, GError **error)
{
    /* These reach beyond the response: to the whole host or site, or to a proxy in front of us. */
    static const char *const far_reaching[] = {
        "Alt-Svc",
        "Clear-Site-Data",
        "X-Accel-Redirect",
        "X-Accel-Expires",
        "X-Sendfile",
        "Strict-Transport-Security",
        NULL,
    };
    static const char *const of_the_origin[] = {
        "Set-Cookie", "Set-Cookie2", "Service-Worker-Allowed", "NEL", "Report-To", NULL,
    };
    const Ingress *ingress = data;
    remove_headers(response, far_reaching);
    if (ingress->is_confined) {
        remove_headers(response, of_the_origin);
        http_header_add(response, "Content-Security-Policy", "sandbox");
        http_header_set(response, "X-Content-Type-Options", "nosniff");
    }
    const HttpProxy *hooks = ingress->hooks;
    return !hooks->on_response || hooks->on_response(response, hooks->data, error);
}

static bool filter(const char *bytes, size_t size, GString *out, void *data, GError **error)
{
    const HttpProxy *hooks = ((const Ingress *)data)->hooks;
    return hooks->filter(bytes, size, out, hooks->data, error);
}

bool ingress_forward(Ingress *ingress, Port port, const HttpProxy *hooks, GError **error)
{
    HttpExchange *exchange = ingress->exchange;
    g_autoptr(Guest) guest = dial(ingress, port, error);
    if (!guest)
        return false;
    http_header_set(exchange->request, "X-Forwarded-Proto",
                    ingress_is_secure(exchange) ? "https" : "http");
    ingress->hooks = hooks;
    HttpProxy proxy = {on_response, hooks->filter ? filter : NULL, ingress, IDLE_TIMEOUT};
    if (!http_proxy(exchange, guest_stream(guest), &proxy, error)) {
        error_prefix(error, "port %u", port.number);
        blame_guest(error, error_is(*error, ERROR_TIMEOUT) ? 504 : 502);
        return guest_explain(guest, error);
    }
    return true;
}

bool ingress_forward_confined(Ingress *ingress, Port port, const HttpProxy *hooks, GError **error)
{
    HttpHead *request = ingress->exchange->request;
    /* What a browser adds by itself belongs to other sites on this host. */
    if (http_header_get(request, "Origin") || http_header_get(request, "Sec-Fetch-Site"))
        http_header_remove(request, "Cookie");
    ingress->is_confined = true;
    return ingress_forward(ingress, port, hooks, error);
}

bool ingress_tunnel(Ingress *ingress, Port port, const char *protocol, bool half_closes,
                    GError **error)
{
    if (!websocket_is_requested(ingress->exchange->request))
        return fail(error, ERROR_INVALID, "this needs a WebSocket handshake");
    g_autoptr(Guest) guest = dial(ingress, port, error);
    g_autoptr(WebSocket) socket =
        guest ? websocket_accept(ingress->exchange, protocol, error) : NULL;
    return socket && tunnel_run(socket, guest_stream(guest),
                                half_closes ? TUNNEL_SERVER_WITH_HALF_CLOSE : TUNNEL_SERVER, error);
}
