#include "api/native/port_sessions.h"

#include "api/native/attachment.h"
#include "api/native/sessions.h"
#include "api/ports/cdp.h"
#include "api/ports/ingress.h"
#include "api/query.h"
#include "base/tool.h"
#include "control/service/desktop.h"
#include "http/websocket.h"

/* One request on its way through /proxy. */
typedef struct {
    char *prefix;         /* the part of the client's path that the guest does not see */
    char *base;           /* the client's Host, and the prefix */
    char *guest_host;     /* the Host that the guest sees */
    char *token_protocol; /* the subprotocol that carried the token, or NULL */
    GString *document;    /* of CDP discovery, or NULL */
    bool is_secure;
} Passage;

static void passage_done(Passage *passage)
{
    g_free(passage->prefix);
    g_free(passage->base);
    g_free(passage->guest_host);
    g_free(passage->token_protocol);
    if (passage->document)
        g_string_free(passage->document, true);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Passage, passage_done)

static bool create(ApiCall *call, SessionKind kind, const char *const *protocols, GError **error)
{
    int64_t port = 0;
    const char *protocol = NULL;
    if (!json_read_int(call->body, "port", JSON_REQUIRED, 1, UINT16_MAX, &port, error) ||
        !json_read_string(call->body, "protocol", JSON_REQUIRED, &protocol, error))
        return false;
    if (!g_strv_contains(protocols, protocol)) {
        g_autofree char *choices = g_strjoinv(" or ", (char **)protocols);
        return fail(error, ERROR_INVALID, "protocol must be %s", choices);
    }
    auto_json json_t *target = json_pack("{s:i, s:s}", "port", (int)port, "protocol", protocol);
    g_autoptr(Session) session = api_session_create(call, &(SessionSpec){kind, target}, error);
    return api_respond(call, 201, api_session_to_json(session));
}

static bool create_port_session(ApiCall *call, GError **error)
{
    return create(call, SESSION_PORT, ARGV("http", "tcp"), error);
}

static bool create_protocol_session(ApiCall *call, GError **error)
{
    return create(call, SESSION_PROTOCOL, ARGV("cdp"), error);
}

static bool speaks(const Session *session, const char *protocol)
{
    return g_strcmp0(json_get_string(session->target, "protocol"), protocol) == 0;
}

static Port port_of(const Session *session)
{
    return (Port){session->sandbox_id, (uint16_t)json_get_int(session->target, "port")};
}

/* Checks the token once more, now that a revocation would cut the connection. */
static Ingress *begin(ApiCall *call, const Session *session, GError **error)
{
    g_autoptr(Ingress) ingress = ingress_begin(call->http, session->id);
    g_autoptr(Session) current = attachment_authenticate(call, error);
    if (!current)
        return NULL;
    if (g_str_equal(current->state, "pending"))
        session_set_state(current, "open");
    return g_steal_pointer(&ingress);
}

bool port_session_serve_tunnel(ApiCall *call, const Session *session, GError **error)
{
    if (!speaks(session, "tcp"))
        return fail(error, ERROR_INVALID, "an http session is used through /proxy");
    bool half_closes = false;
    if (!api_query_bool(call, "half_close", &half_closes, error))
        return false;
    g_autofree char *protocol = attachment_token_protocol(call->http->request);
    g_autoptr(Ingress) ingress = begin(call, session, error);
    return ingress && ingress_tunnel(ingress, port_of(session), protocol, half_closes, error);
}

static void remove_token(HttpHead *request)
{
    g_auto(GStrv) protocols = websocket_protocols(request);
    g_autoptr(GString) others = g_string_new(NULL);
    for (char **protocol = protocols; *protocol; protocol++)
        if (!g_str_has_prefix(*protocol, SESSION_TOKEN_PREFIX))
            g_string_append_printf(others, "%s%s", others->len > 0 ? ", " : "", *protocol);
    http_header_remove(request, "Sec-WebSocket-Protocol");
    if (others->len > 0)
        http_header_add(request, "Sec-WebSocket-Protocol", others->str);
    http_header_remove(request, "Authorization");
}

static void address_to_guest(ApiCall *call, const Session *session, Passage *passage)
{
    HttpHead *request = call->http->request;
    const char *host = http_header_get(request, "Host");
    const char *rest = strstr(request->target, "/proxy") + strlen("/proxy");
    passage->prefix = g_strdup_printf("/v1/sessions/%s/proxy", session->id);
    passage->base = g_strconcat(host ? host : "", passage->prefix, NULL);
    passage->guest_host = g_strdup_printf("localhost:%u", port_of(session).number);
    passage->token_protocol = attachment_token_protocol(request);
    passage->is_secure = ingress_is_secure(call->http);

    g_autofree char *target = g_strconcat(*rest == '/' ? "" : "/", rest, NULL);
    http_head_set_target(request, target);
    remove_token(request);
    if (host)
        http_header_set(request, "X-Forwarded-Host", host);
    http_header_set(request, "X-Forwarded-Prefix", passage->prefix);
    http_header_set(request, "Host", passage->guest_host);
}

static void prepare_cdp(HttpHead *request, Passage *passage)
{
    /* Chrome refuses a WebSocket with an Origin. Only a browser adds one, and its cookies. */
    if (http_header_get(request, "Origin"))
        http_header_remove(request, "Cookie");
    http_header_remove(request, "Origin");
    if (!cdp_is_discovery(request->target) || websocket_is_requested(request))
        return;
    http_header_remove(request, "Accept-Encoding");
    passage->document = g_string_new(NULL);
}

/* A redirect within the guest's server stays under the prefix. */
static void move_location(HttpHead *response, const Passage *passage)
{
    const char *path = http_header_get(response, "Location");
    g_autofree char *own = g_strconcat("http://", passage->guest_host, "/", NULL);
    if (path && g_str_has_prefix(path, own))
        path += strlen(own) - 1;
    if (!path || path[0] != '/' || path[1] == '/' || g_str_has_prefix(path, passage->prefix))
        return;
    g_autofree char *moved = g_strconcat(passage->prefix, path, NULL);
    http_header_set(response, "Location", moved);
}

static bool on_response(HttpHead *response, void *data, G_GNUC_UNUSED GError **error)
{
    const Passage *passage = data;
    move_location(response, passage);
    if (response->status == 101 && passage->token_protocol &&
        !http_header_get(response, "Sec-WebSocket-Protocol"))
        http_header_add(response, "Sec-WebSocket-Protocol", passage->token_protocol);
    if (passage->document)
        response->body_size = HTTP_SIZE_CHUNKED;
    return true;
}

static bool rewrite_discovery(const char *bytes, size_t size, GString *out, void *data,
                              GError **error)
{
    const Passage *passage = data;
    g_string_append_len(passage->document, bytes, (gssize)size);
    if (passage->document->len > CDP_MAX_DOCUMENT_SIZE)
        return fail(error, ERROR_TOO_LARGE, "the browser's list is over %d bytes",
                    CDP_MAX_DOCUMENT_SIZE);
    if (size == 0)
        cdp_rewrite(passage->document, passage->base, passage->is_secure, out);
    return true;
}

static bool serve_proxy(ApiCall *call, GError **error)
{
    g_autoptr(Session) session = attachment_authenticate(call, error);
    if (!session)
        return false;
    if (session->kind != SESSION_PORT && session->kind != SESSION_PROTOCOL)
        return fail(error, ERROR_INVALID, "a %s session leads to no port",
                    session_kind_name(session->kind));
    if (speaks(session, "tcp") && websocket_is_requested(call->http->request))
        return port_session_serve_tunnel(call, session, error);
    if (speaks(session, "tcp"))
        return fail(error, ERROR_INVALID, "a tcp session is used through a WebSocket");
    g_autoptr(Ingress) ingress = begin(call, session, error);
    if (!ingress)
        return false;
    g_auto(Passage) passage = {0};
    address_to_guest(call, session, &passage);
    if (speaks(session, "cdp")) {
        desktop_await_service(session->sandbox_id, "browser");
        prepare_cdp(call->http->request, &passage);
    }
    HttpProxy hooks = {on_response, passage.document ? rewrite_discovery : NULL, &passage};
    return ingress_forward_confined(ingress, port_of(session), &hooks, error);
}

const Route port_session_routes[] = {
    {"POST", "/v1/sandboxes/{sandbox_id}/port-sessions", create_port_session, ROLE_MEMBER,
     ROUTE_JSON | ROUTE_KEYED},
    {"POST", "/v1/sandboxes/{sandbox_id}/protocol-sessions", create_protocol_session, ROLE_MEMBER,
     ROUTE_JSON | ROUTE_KEYED},
    {"*", "/v1/sessions/{session_id}/proxy", serve_proxy, ROLE_NONE, ROUTE_DATA_PLANE},
    {"*", "/v1/sessions/{session_id}/proxy/{rest*}", serve_proxy, ROLE_NONE, ROUTE_DATA_PLANE},
    {0},
};
