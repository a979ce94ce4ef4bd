#include "api/ports/preview.h"

#include "api/errors.h"
#include "api/ports/cookie.h"
#include "api/ports/ingress.h"
#include "api/ports/local_host.h"
#include "base/id.h"
#include "base/log.h"

#define ID_PREFIX "sbx_"
#define TICKET_PATH "/.space/enter"
#define MAX_LANDING_PATH 2048

static const char *domain = "localhost";

const Setting preview_settings[] = {
    {"preview-domain", SETTING_STRING, &domain,
     "Guests' ports are served at PORT-SANDBOX under this domain"},
    {0},
};

bool preview_check_settings(GError **error)
{
    int port = 0;
    char *name = http_host_split(domain, &port);
    if (!name || port || name[0] == '.' || g_hostname_is_ip_address(name)) {
        g_free(name);
        return fail(error, ERROR_INVALID,
                    "preview-domain is a name such as preview.example.com, not \"%s\"", domain);
    }
    if (g_str_has_suffix(name, "."))
        name[strlen(name) - 1] = '\0';
    domain = name;
    return true;
}

char *preview_split_host(const char *host, uint16_t *ret_port)
{
    g_autofree char *name =
        host && g_ascii_isdigit(*host) ? http_host_split(host, &(int){0}) : NULL;
    if (!name)
        return NULL;
    if (g_str_has_suffix(name, "."))
        name[strlen(name) - 1] = '\0';
    const char *dash = name + strspn(name, "0123456789");
    const char *dot = strchr(name, '.');
    if (*dash != '-' || !dot || !g_str_equal(dot + 1, domain))
        return NULL;
    guint64 port = g_ascii_strtoull(name, NULL, 10);
    *ret_port = port <= UINT16_MAX ? (uint16_t)port : 0;
    return g_strndup(dash + 1, (size_t)(dot - dash - 1));
}

/* Addresses leave the id's prefix out, since certificates do not cover an underscore. */
static char *sandbox_of_label(const char *label)
{
    return g_strconcat(g_str_has_prefix(label, ID_PREFIX) ? "" : ID_PREFIX, label, NULL);
}

char *preview_domain(const HttpExchange *exchange)
{
    const char *host = http_header_get(exchange->request, "Host");
    int listener_port = 0;
    g_free(host ? http_host_split(host, &listener_port) : NULL);
    return listener_port ? g_strdup_printf("%s:%d", domain, listener_port) : g_strdup(domain);
}

char *preview_origin(const HttpExchange *exchange, Port port)
{
    g_autofree char *rest = preview_domain(exchange);
    return g_strdup_printf("%s://%u-%s.%s", ingress_is_secure(exchange) ? "https" : "http",
                           port.number, port.sandbox_id + strlen(ID_PREFIX), rest);
}

char *preview_link(const HttpExchange *exchange, const Caller *caller, Port port, const char *path,
                   GError **error)
{
    /* What a browser would drop or take for a slash is escaped, so it cannot name another host. */
    g_autofree char *target = g_uri_escape_string(path, "%/?#:@[]!$&'()*+,;=", false);
    if (target[0] != '/' || target[1] == '/' || strlen(target) > MAX_LANDING_PATH) {
        error_set(error, ERROR_INVALID, "a path starts with one slash and has at most %d bytes",
                  MAX_LANDING_PATH);
        return NULL;
    }
    g_autofree char *ticket = port_make_ticket(caller, port, target, error);
    g_autofree char *origin = preview_origin(exchange, port);
    return ticket ? g_strconcat(origin, TICKET_PATH "?ticket=", ticket, NULL) : NULL;
}

static bool trade_ticket(HttpExchange *exchange, Port port, GError **error)
{
    g_autofree char *ticket = NULL;
    if (!http_request_query(exchange->request, "ticket", &ticket, error))
        return false;
    if (!ticket || !g_str_equal(exchange->request->method, "GET"))
        return fail(error, ERROR_INVALID, "this address takes a GET with a ticket");
    g_autofree char *path = NULL;
    g_autofree char *cookie = port_redeem_ticket(port, ticket, &path, error);
    if (!cookie)
        return false;
    cookie_give(exchange, cookie);
    http_header_set(exchange->response, "Location", path);
    http_header_set(exchange->response, "Cache-Control", "no-store");
    http_header_set(exchange->response, "Referrer-Policy", "no-referrer");
    http_respond(exchange, 303, NULL, NULL, 0);
    return true;
}

static bool is_page_of(const char *url, const char *sandbox_id)
{
    g_autofree char *host = NULL;
    if (!url || !g_uri_split_network(url, G_URI_FLAGS_PARSE_RELAXED, NULL, &host, NULL, NULL))
        return false;
    g_autofree char *label = preview_split_host(host, &(uint16_t){0});
    g_autofree char *id = label ? sandbox_of_label(label) : NULL;
    return g_strcmp0(id, sandbox_id) == 0;
}

typedef struct {
    bool is_public;
    bool may_be_embedded; /* nothing shows that it is not another page's script, image or frame */
    LocalHost host;
} Visit;

/* To a browser all previews can be one site, so SameSite would not keep one sandbox's page from
 * using the visitor's cookie for another. Others may only link here. */
static bool check_initiator(const HttpHead *request, Port port, Visit *visit, GError **error)
{
    const char *origin = http_header_get(request, "Origin");
    const char *site = http_header_get(request, "Sec-Fetch-Site");
    const char *referrer = http_header_get(request, "Referer");
    bool is_own = g_strcmp0(site, "same-origin") == 0 || g_strcmp0(site, "none") == 0 ||
                  is_page_of(origin ? origin : referrer, port.sandbox_id);
    /* Over plain HTTP off localhost, browsers send no Sec-Fetch headers. */
    bool is_link =
        !origin && (!site || (g_str_equal(request->method, "GET") &&
                              http_header_has_token(request, "Sec-Fetch-Dest", "document")));
    visit->may_be_embedded = !is_own && !site;
    return is_own || is_link ||
           fail(error, ERROR_FORBIDDEN, "a private preview takes no requests from other pages");
}

static bool check_cookies(Port port, char **cookies, GError **error)
{
    for (; cookies[0]; cookies++) {
        g_clear_error(error);
        if (port_check_cookie(port, cookies[0], error))
            return true;
    }
    return false;
}

static bool on_response(HttpHead *response, void *data, G_GNUC_UNUSED GError **error)
{
    const Visit *visit = data;
    cookie_confine(response);
    local_host_translate_response(&visit->host, response);
    if (visit->is_public)
        return true;
    http_header_add(response, "Cache-Control", "private");
    if (visit->may_be_embedded) {
        http_header_set(response, "Cross-Origin-Resource-Policy", "same-origin");
        http_header_add(response, "Content-Security-Policy", "frame-ancestors 'self'");
    }
    return true;
}

static bool serve(HttpExchange *exchange, Port port, GError **error)
{
    if (port.number == 0 || !id_is_valid(port.sandbox_id, ID_PREFIX))
        return fail(error, ERROR_NOT_FOUND, "this is not the address of a sandbox's port");
    g_autofree char *path = http_request_path(exchange->request);
    if (g_str_equal(path, TICKET_PATH))
        return trade_ticket(exchange, port, error);
    g_autofree char *key = port_key(port);
    g_autoptr(Ingress) ingress = ingress_begin(exchange, key);
    g_auto(GStrv) cookies = cookie_take(exchange->request);
    Visit visit = {port_check_public(port, error)};
    if (!visit.is_public && !(check_cookies(port, cookies, error) &&
                              check_initiator(exchange->request, port, &visit, error)))
        return false;
    if (!port_keeps_host(port))
        local_host_translate_request(&visit.host, exchange->request, ingress_is_secure(exchange),
                                     port.number);
    bool is_served =
        ingress_forward(ingress, port, &(HttpProxy){on_response, .data = &visit}, error);
    local_host_done(&visit.host);
    return is_served;
}

static void refuse(HttpExchange *exchange, const GError *error)
{
    int status = api_error_status(error);
    const char *hint = status == 401 ? ". Its owner gets a link with `space preview`." : "";
    if (status == 500)
        log_error("preview: %s", error->message);
    http_header_set(exchange->response, "Cache-Control", "no-store");
    http_respond_text(exchange, status, "%s%s", status == 500 ? "internal error" : error->message,
                      hint);
}

bool preview_dispatch(HttpExchange *exchange)
{
    uint16_t number = 0;
    g_autofree char *label =
        preview_split_host(http_header_get(exchange->request, "Host"), &number);
    if (!label)
        return false;
    g_autofree char *sandbox_id = sandbox_of_label(label);
    g_autoptr(GError) error = NULL;
    if (!serve(exchange, (Port){sandbox_id, number}, &error) && !exchange->has_responded)
        refuse(exchange, error);
    return true;
}
