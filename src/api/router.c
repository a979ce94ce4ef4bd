#include "api/router.h"

#include "api/description.h"
#include "api/errors.h"
#include "api/journal.h"
#include "base/id.h"
#include "base/log.h"
#include "control/metrics.h"
#include "control/tenancy/issuer.h"
#include "http/sse.h"

#include <string.h>

#define REQUEST_ID_MAX 128
#define IDEMPOTENCY_KEY_MAX 1024
#define UNWANTED_BODY_MAX 4096

static bool logs_requests;
static _Thread_local Deadline request_began;

const Setting router_settings[] = {
    {"log-requests", SETTING_BOOL, &logs_requests, "Log a line for each request to an API"},
    {0},
};

void api_call_done(ApiCall *call)
{
    call->http->on_response = NULL;
    sse_close_websocket(call->http);
    json_decref(call->parameters);
    json_decref(call->body);
    g_free(call->saved_record_id);
}

/* Moves both past the {name} at *pattern. */
static bool match_parameter(const char **pattern, const char **path, json_t *parameters)
{
    const char *name = *pattern + 1;
    size_t name_length = strcspn(name, "*}");
    bool takes_rest = name[name_length] == '*';
    size_t length = takes_rest ? strlen(*path) : strcspn(*path, "/:");
    g_autofree char *value =
        takes_rest ? g_strdup(*path) : g_uri_unescape_segment(*path, *path + length, NULL);
    *pattern = strchr(name, '}') + 1;
    *path += length;
    return value && (takes_rest || *value) &&
           json_object_setn_new(parameters, name, name_length, json_string(value)) == 0;
}

bool router_match(const char *pattern, const char *path, json_t *parameters)
{
    while (*pattern) {
        if (*pattern == '{') {
            if (!match_parameter(&pattern, &path, parameters))
                return false;
        } else if (*pattern++ != *path++) {
            return false;
        }
    }
    return !*path;
}

static bool serves_method(const Route *route, const char *method)
{
    return g_str_equal(route->method, "*") || g_str_equal(route->method, method) ||
           (g_str_equal(route->method, "GET") && g_str_equal(method, "HEAD"));
}

bool router_find(const Route *const *tables, ApiCall *call, const char *path, GError **error)
{
    const char *method = call->http->request->method;
    g_autoptr(GString) allowed = g_string_new(NULL);
    for (const Route *const *table = tables; *table; table++) {
        for (const Route *route = *table; route->method; route++) {
            json_object_clear(call->parameters);
            if (!router_match(route->path, path, call->parameters))
                continue;
            if (serves_method(route, method)) {
                call->route = route;
                return true;
            }
            if (!strstr(allowed->str, route->method))
                g_string_append_printf(allowed, "%s%s", allowed->len ? ", " : "", route->method);
        }
    }
    if (allowed->len == 0)
        return fail(error, ERROR_NOT_FOUND, "no such route");
    http_header_set(call->http->response, "Allow", allowed->str);
    error_set(error, ERROR_INVALID, "this route takes only %s", allowed->str);
    api_error_set_status(error, 405);
    return false;
}

bool router_check_idempotency_key(const HttpHead *request, GError **error)
{
    const char *key = http_header_get(request, "Idempotency-Key");
    if (!key || !*key)
        return fail(error, ERROR_INVALID, "this route needs an Idempotency-Key header");
    for (const char *byte = key; *byte; byte++)
        if ((!g_ascii_isprint(*byte) && *byte != '\t') || byte - key >= IDEMPOTENCY_KEY_MAX)
            return fail(error, ERROR_INVALID,
                        "an Idempotency-Key is at most %d bytes of printable ASCII",
                        IDEMPOTENCY_KEY_MAX);
    return true;
}

/* Clients send `{}` or `null` for no body, under any Content-Type. */
static bool refuse_body(ApiCall *call, GError **error)
{
    g_autoptr(GBytes) bytes = http_read_all(call->http, UNWANTED_BODY_MAX, NULL);
    size_t size = 0;
    const char *text = bytes ? g_bytes_get_data(bytes, &size) : NULL;
    if (bytes && size == 0)
        return true;
    auto_json json_t *body = text ? json_loadb(text, size, JSON_DECODE_ANY, NULL) : NULL;
    if (json_is_object(body))
        return description_check_body(call->route->method, call->route->path, body, error);
    return json_is_null(body) || fail(error, ERROR_INVALID, "this route takes no body");
}

static bool admit(ApiCall *call, GError **error)
{
    const Route *route = call->route;
    const HttpHead *request = call->http->request;
    if (route->role != ROLE_NONE)
        sse_allow_websocket(call->http);
    if (route->role != ROLE_NONE && !(auth_admit(api_bearer_token(request), &call->caller, error) &&
                                      auth_require(&call->caller, route->role, error)))
        return false;
    if ((route->flags & ROUTE_KEYED) && !router_check_idempotency_key(request, error))
        return false;
    if (!description_check_query(call->route->method, call->route->path, call->http->request,
                                 error))
        return false;
    if (route->flags & (ROUTE_JSON | ROUTE_OPTIONAL_JSON))
        return api_read_json(call, API_BODY_MAX, error);
    return !description_forbids_body(route->method, route->path) || refuse_body(call, error);
}

static char *request_id_of(const HttpHead *request)
{
    const char *id = http_header_get(request, "X-Request-Id");
    if (!id)
        id = http_header_get(request, "X-Correlation-Id");
    size_t length = id ? strspn(id, G_CSET_A_2_Z G_CSET_a_2_z G_CSET_DIGITS "._:-") : 0;
    return length > 0 && length <= REQUEST_ID_MAX && !id[length] ? g_strdup(id) : id_new("req_");
}

/* By its route, since a path or a query can hold a secret. */
static void observe(const ApiCall *call, int status)
{
    int64_t duration = deadline_in(0) - request_began;
    const char *method = call->route ? call->route->method : "";
    const char *route = call->route ? call->route->path : "";
    metrics_observe(TIMING_REQUEST, duration, "method=\"%s\",route=\"%s\",status=\"%d\"", method,
                    route, status);
    if (!logs_requests)
        return;
    const char *sandbox_id = json_get_string(call->parameters, "sandbox_id");
    log_event(LOG_LEVEL_INFO, "request",
              json_pack("{s:s, s:s, s:i, s:I, s:s*, s:s*}", "method", method, "route", route,
                        "status", status, "microseconds", (json_int_t)duration, "key_id",
                        call->caller.key_id[0] ? call->caller.key_id : NULL, "sandbox_id",
                        id_is_valid(sandbox_id, "sbx_") ? sandbox_id : NULL));
}

void router_note_call(G_GNUC_UNUSED const HttpExchange *exchange, int status, void *data)
{
    const ApiCall *call = data;
    observe(call, status);
    journal_note(call, status);
}

static void serve_native(HttpExchange *exchange)
{
    const char *request_id = log_request_id();
    g_autofree char *full_path = http_request_path(exchange->request);
    const char *path = full_path + (g_str_has_prefix(full_path, "/api/v1/") ? strlen("/api") : 0);
    http_header_set(exchange->response, "X-Request-Id", request_id);

    g_auto(ApiCall) call = {
        .http = exchange, .request_id = request_id, .parameters = json_object()};
    exchange->on_response = router_note_call;
    exchange->on_response_data = &call;
    g_autoptr(GError) error = NULL;
    if (router_find(route_tables, &call, path, &error) && admit(&call, &error) &&
        call.route->handle(&call, &error))
        return;
    if (!error)
        error_set(&error, ERROR_INTERNAL, "the answer cannot be written as JSON");
    if (error_is(error, ERROR_INTERNAL))
        log_error("%s %s: %s", exchange->request->method, call.route ? call.route->path : "",
                  error->message);
    bool is_data_plane = call.route ? (call.route->flags & ROUTE_DATA_PLANE) != 0
                                    : g_str_has_prefix(path, "/v1/sessions/");
    if (!exchange->has_responded)
        api_error_respond(exchange, error, is_data_plane ? PLANE_DATA : PLANE_MANAGEMENT,
                          request_id);
}

void router_dispatch(HttpExchange *exchange, G_GNUC_UNUSED void *data)
{
    g_autofree char *request_id = request_id_of(exchange->request);
    log_set_request_id(request_id);
    request_began = deadline_in(0);
    g_autoptr(IssuerScope) scope = issuer_scope_begin(exchange->stream);
    const FrontEnd *front_end = front_ends;
    while (*front_end && !(*front_end)(exchange))
        front_end++;
    if (!*front_end)
        serve_native(exchange);
    log_set_request_id(NULL);
}
