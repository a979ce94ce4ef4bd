/* Requests for a sandbox. It is named by the Host, by two headers, or by a signature alone. */
#include "api/e2b/envd/connect.h"
#include "api/e2b/envd/envd.h"
#include "api/e2b/front.h"
#include "api/e2b/reply.h"
#include "api/ports/cookie.h"
#include "api/ports/ingress.h"
#include "api/ports/preview.h"
#include "api/router.h"
#include "control/e2b/tokens.h"

#include <string.h>

#define ENVD_PORT 49983
#define INTERPRETER_PORT 49999
#define ID_HEADER "E2b-Sandbox-Id"
#define PORT_HEADER "E2b-Sandbox-Port"
#define TRAFFIC_TOKEN_HEADER "E2b-Traffic-Access-Token"
#define ENV_HEADER "Space-Env"
#define TOKENLESS_BODY_MAX 16384

typedef struct {
    HttpExchange *http;
    char *id; /* NULL if only the signature can tell */
    uint16_t port;
    bool has_own_origin;
} Visit;

/* The SDKs send no envd token with these. Every other path may run code. */
static bool needs_no_envd_token(const char *path)
{
    static const char *const patterns[] = {"/health", "/contexts", "/contexts/{id}",
                                           "/contexts/{id}/restart"};
    auto_json json_t *parameters = json_object();
    for (size_t i = 0; i < G_N_ELEMENTS(patterns) && !strpbrk(path, ".%"); i++)
        if (router_match(patterns[i], path, parameters))
            return true;
    return false;
}

/* The kernel was started with the template, so it has none of the sandbox's variables. */
static bool prepare_for_interpreter(HttpHead *request, const E2bSandbox *sandbox, GError **error)
{
    g_autofree char *path = http_request_path(request);
    if (needs_no_envd_token(path))
        return (request->body_size != HTTP_SIZE_CHUNKED &&
                request->body_size <= TOKENLESS_BODY_MAX) ||
               fail(error, ERROR_TOO_LARGE, "this needs a Content-Length of at most %d",
                    TOKENLESS_BODY_MAX);
    auto_json json_t *variables =
        envd_check_token(request, sandbox, error) ? envd_variables(sandbox, error) : NULL;
    if (!variables)
        return false;
    g_autofree char *text = json_format(variables);
    g_autofree char *encoded = g_base64_encode((const guchar *)text, strlen(text));
    http_header_set(request, ENV_HEADER, encoded);
    http_header_remove(request, ENVD_TOKEN_HEADER);
    return true;
}

static void mask_host(HttpHead *request, const E2bSandbox *sandbox, uint16_t port)
{
    const char *mask = json_get_string(sandbox->settings.network, "maskRequestHost");
    const char *original = http_header_get(request, "Host");
    if (!mask || !*mask || !original)
        return;
    g_autoptr(GString) host = g_string_new(mask);
    g_autofree char *number = g_strdup_printf("%u", port);
    g_string_replace(host, "${PORT}", number, 0);
    http_header_set(request, "X-Forwarded-Host", original);
    http_header_set(request, "Host", host->str);
}

static bool confine_cookies(HttpHead *response, G_GNUC_UNUSED void *data,
                            G_GNUC_UNUSED GError **error)
{
    cookie_confine(response);
    return true;
}

static bool is_traffic_token(const E2bTokens *tokens, const void *given)
{
    return tokens_are_equal(given, tokens->traffic);
}

static bool serve_port(const Visit *visit, const E2bSandbox *sandbox, GError **error)
{
    HttpHead *request = visit->http->request;
    Port port = {sandbox->core->id, visit->port};
    g_autofree char *key = port_key(port);
    g_autoptr(Ingress) ingress = ingress_begin(visit->http, key);
    if (!e2b_sandbox_is_public(sandbox, request) &&
        !e2b_tokens_admit(port.sandbox_id, is_traffic_token,
                          http_header_get(request, TRAFFIC_TOKEN_HEADER), ERROR_FORBIDDEN,
                          "this sandbox's ports need its token in " TRAFFIC_TOKEN_HEADER, error))
        return false;
    http_header_remove(request, TRAFFIC_TOKEN_HEADER);
    if (visit->port == INTERPRETER_PORT && !prepare_for_interpreter(request, sandbox, error))
        return false;
    mask_host(request, sandbox, visit->port);
    return visit->has_own_origin
               ? ingress_forward(ingress, port, &(HttpProxy){confine_cookies}, error)
               : ingress_forward_confined(ingress, port, &(HttpProxy){0}, error);
}

/* The SDKs look for these very words. */
static void respond_unreachable(const Visit *visit, const char *message)
{
    auto_json json_t *body = json_pack("{s:i, s:s, s:o, s:i}", "code", 502, "message", message,
                                       "sandboxId", json_text(visit->id), "port", visit->port);
    http_respond_json(visit->http, 502, body);
}

static void refuse(const Visit *visit, const GError *error)
{
    if (visit->http->has_responded)
        return;
    if (connect_error_is_absence(error))
        respond_unreachable(visit, "The sandbox was not found");
    else if (g_strcmp0(error_detail(error, "errno"), "ECONNREFUSED") == 0)
        respond_unreachable(visit, "The sandbox is running but port is not open");
    else
        e2b_respond_error(visit->http, error);
}

static bool serve(const Visit *visit, GError **error)
{
    if (visit->port == 0)
        return fail(error, ERROR_INVALID, "a port is a number from 1 to 65535");
    g_autoptr(E2bSandbox) sandbox = visit->id
                                        ? e2b_sandbox_load(visit->id, error)
                                        : envd_find_signed_sandbox(visit->http->request, error);
    if (!sandbox)
        return false;
    return visit->port == ENVD_PORT ? envd_serve(visit->http, sandbox, error)
                                    : serve_port(visit, sandbox, error);
}

/* False if the request is not for one of our sandboxes. */
static bool read_address(Visit *visit)
{
    const HttpHead *request = visit->http->request;
    visit->id = preview_split_host(http_header_get(request, "Host"), &visit->port);
    visit->has_own_origin = visit->id != NULL;
    if (visit->id)
        return e2b_id_is_valid(visit->id);
    visit->id = g_strdup(http_header_get(request, ID_HEADER));
    const char *text = visit->id ? http_header_get(request, PORT_HEADER) : NULL;
    guint64 port = text ? 0 : ENVD_PORT;
    if (text)
        g_ascii_string_to_unsigned(text, 10, 1, UINT16_MAX, &port, NULL);
    visit->port = (uint16_t)port;
    return visit->id || g_str_has_prefix(request->target, "/files?");
}

bool e2b_traffic_dispatch(HttpExchange *exchange)
{
    Visit visit = {exchange};
    bool is_ours = read_address(&visit);
    g_autoptr(GError) error = NULL;
    if (is_ours && !serve(&visit, &error))
        refuse(&visit, error);
    g_free(visit.id);
    return is_ours;
}
