#include "gateway/http/web.h"

#include "gateway/net/fiber.h"
#include "gateway/secret/echo.h"
#include "gateway/secret/inject.h"
#include "gateway/tls/intercept.h"

#include <string.h>

#define IDLE_TIMEOUT HOURS(1)
/* Secrets that rotate pile up in a connection's mask, so at some point the connection ends. */
#define MAX_MASK_PATTERNS 256

typedef struct {
    Flow *flow;
    char *server_name; /* of terminated TLS; else NULL */
    Mask *mask;        /* every secret that this connection has carried */
    bool is_denial_recorded;
    char *own_host; /* server_name with the flow's port, or NULL */
} Session;

bool web_read_name(const char *text, size_t size, char **ret_name, GError **error)
{
    g_autofree char *copy = g_strndup(text, size);
    size_t word = 0;
    while (g_ascii_isalnum(copy[word]) || copy[word] == '-' || copy[word] == '_')
        word++;
    *ret_name = NULL;
    if (word == size || (strlen(copy) == size && address_parse(copy, &(Address){0})))
        return true;
    *ret_name = host_name_normalize(text, size, error);
    return *ret_name;
}

static void deny(Session *session, HttpExchange *exchange, const char *detail)
{
    Flow *flow = session->flow;
    if (!session->is_denial_recorded)
        flow_record_denial(flow, detail);
    char address[ADDRESS_TEXT_SIZE];
    exchange->must_close = true;
    http_header_add(exchange->response, "X-Space-Denied", flow->verdict.reason);
    http_respond_text(exchange, 403, "space: the sandbox may not reach %s:%d (rule %s, %s)%s%s",
                      flow->route.name ? flow->route.name : address_format(&flow->dialled, address),
                      flow->route.port, flow->verdict.rule, flow->verdict.reason,
                      detail ? ": " : "", detail ? detail : "");
}

static void refuse(Session *session, HttpExchange *exchange, const char *reason, const char *detail)
{
    flow_overrule(session->flow, reason);
    deny(session, exchange, detail);
}

static void report_failure(const Session *session, HttpExchange *exchange, const GError *error)
{
    const Flow *flow = session->flow;
    char address[ADDRESS_TEXT_SIZE];
    g_autofree char *message = g_strdup(error->message);
    mask_apply(session->mask, message, strlen(message));
    exchange->must_close = true;
    if (error_is(error, ERROR_PROTOCOL) && flow->upstream)
        flow_record_failure(flow, "bad_response", &(GError){.message = message});
    if (!exchange->has_responded)
        http_respond_text(exchange, error_is(error, ERROR_TIMEOUT) ? 504 : 502, "space: %s:%d: %s",
                          flow->route.name ? flow->route.name
                                           : address_format(&flow->dialled, address),
                          flow->route.port, message);
}

static void report_missing_secret(const Flow *flow, HttpExchange *exchange, const GError *error)
{
    int status = error_is(error, ERROR_NOT_FOUND) || error_is(error, ERROR_FORBIDDEN) ? 403 : 503;
    if (error_is(error, ERROR_RATE_LIMITED)) {
        const char *seconds = error_detail(error, "retry_after");
        http_header_add(exchange->response, "Retry-After", seconds ? seconds : "1");
        status = 429;
    }
    http_respond_text(exchange, status, "space: no credential for %s: %s", flow->route.name,
                      error->message);
}

/* True if Host is the TLS server name, spelled as write_host would. Nearly every one is. */
static bool has_own_host(const Session *session, const HttpHead *request)
{
    const char *header = http_header_get(request, "Host");
    return session->server_name && header &&
           (g_str_equal(header, session->server_name) || g_str_equal(header, session->own_host));
}

static bool read_host(const HttpHead *request, char **ret_name, int *ret_port, GError **error)
{
    const char *header = http_header_get(request, "Host");
    g_autofree char *host = header && header[0] ? http_host_split(header, ret_port) : g_strdup("");
    return host ? web_read_name(host, strlen(host), ret_name, error)
                : fail(error, ERROR_INVALID, "the Host header is malformed");
}

/* The server gets the name and port as they were judged: for others it might pick another site. */
static void write_host(const Flow *flow, HttpHead *request, bool has_port)
{
    int port = has_port ? flow->route.port : 0;
    char address[ADDRESS_TEXT_SIZE];
    bool is_named = flow->route.name && (flow->verdict.is_by_name || !flow->route.is_unnamed);
    if (!is_named && http_header_get(request, "Host"))
        return;
    const char *name = is_named ? flow->route.name : address_format(&flow->dialled, address);
    g_autofree char *with_port = port ? g_strdup_printf("%s:%d", name, port) : NULL;
    if (g_strcmp0(http_header_get(request, "Host"), port ? with_port : name) != 0)
        http_header_set(request, "Host", port ? with_port : name);
}

/* Responds and returns false if the request may not pass. */
static bool admit(Session *session, HttpExchange *exchange)
{
    Flow *flow = session->flow;
    g_autoptr(GError) error = NULL;
    g_autofree char *name = NULL;
    int port = 0;
    bool is_own = has_own_host(session, exchange->request);
    if (!is_own && !read_host(exchange->request, &name, &port, &error)) {
        refuse(session, exchange, "bad_name", error->message);
        return false;
    }
    if (!flow_decide(flow, session->server_name ? session->server_name : name)) {
        deny(session, exchange, NULL);
        return false;
    }
    session->is_denial_recorded = false;
    if (is_own)
        return true;
    if (session->server_name && g_strcmp0(name, session->server_name) != 0) {
        g_autofree char *detail = g_strdup_printf(
            "the request is for %s, which is not the TLS server name", name ? name : "no name");
        refuse(session, exchange, "host_mismatch", detail);
        return false;
    }
    write_host(flow, exchange->request, port != 0);
    return true;
}

/* Responds and returns false if there is no upstream. */
static bool connect_upstream(Session *session, HttpExchange *exchange)
{
    Flow *flow = session->flow;
    g_autoptr(GError) error = NULL;
    if (session->server_name ? intercept_connect(flow, &error) : flow_connect(flow, &error))
        return true;
    if (flow->verdict.is_allowed)
        report_failure(session, exchange, error);
    else
        deny(session, exchange, error->message);
    return false;
}

/* Returns false if the upstream had closed, and the request can be sent again. */
static bool send_once(Session *session, HttpExchange *exchange, const HttpProxy *proxy,
                      bool may_retry)
{
    g_autoptr(GError) error = NULL;
    HttpProxyResult result;
    bool is_done = http_proxy(exchange, session->flow->upstream, proxy, &result, &error);
    bool will_retry = !is_done && may_retry && result.can_retry;
    if (!is_done && !will_retry)
        report_failure(session, exchange, error);
    if (!result.can_reuse)
        flow_disconnect(session->flow);
    return !will_retry;
}

static void forward(Session *session, HttpExchange *exchange, bool is_reused)
{
    HttpProxy proxy = {.idle_timeout = IDLE_TIMEOUT};
    EchoGuard guard;
    if (mask_count(session->mask) > 0)
        echo_guard(&guard, session->mask, exchange->request, &proxy);
    exchange->must_close |= mask_count(session->mask) > MAX_MASK_PATTERNS;
    if (!send_once(session, exchange, &proxy, is_reused) && connect_upstream(session, exchange))
        send_once(session, exchange, &proxy, false);
}

/* A server that expects no body may take one for the next request, whose Host nobody has seen. */
static bool has_unusual_body(const HttpHead *request)
{
    static const char *const methods[] = {"POST", "PUT", "PATCH", NULL};
    return request->body_size != HTTP_SIZE_ABSENT && request->body_size != 0 &&
           !g_strv_contains(methods, request->method);
}

static void handle(HttpExchange *exchange, void *data)
{
    Session *session = data;
    Flow *flow = session->flow;
    if (!admit(session, exchange))
        return;
    if (flow->upstream && !http_upstream_is_usable(flow->upstream))
        flow_disconnect(flow);
    bool is_reused = flow->upstream;
    http_strip_hop_by_hop(exchange->request);
    if (has_unusual_body(exchange->request))
        http_header_set(exchange->request, "Connection", "close");
    if (!connect_upstream(session, exchange))
        return;
    g_autoptr(GError) error = NULL;
    if (inject_credentials(flow, exchange->request, session->mask, &error))
        forward(session, exchange, is_reused);
    else
        report_missing_secret(flow, exchange, error);
}

static void record_malformed(const GError *error, void *data)
{
    Session *session = data;
    flow_overrule(session->flow, "malformed");
    flow_record_denial(session->flow, error->message);
}

static void serve_requests(void *data)
{
    Session *session = data;
    http_serve_stream(&(HttpServer){handle, record_malformed, session}, session->flow->guest);
}

void web_serve(Flow *flow, bool is_terminated)
{
    g_autofree char *server_name = is_terminated ? g_strdup(flow->route.name) : NULL;
    g_autoptr(Mask) mask = mask_new();
    g_autofree char *own_host =
        server_name ? g_strdup_printf("%s:%d", server_name, flow->route.port) : NULL;
    Session session = {flow, server_name, mask, .own_host = own_host,
                       .is_denial_recorded = is_terminated && flow->was_denied};
    flow->protocol = is_terminated ? "https" : "http";
    fiber_run(serve_requests, &session);
}
