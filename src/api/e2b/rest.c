/* From a request with an API key to its handler. */
#include "api/e2b/front.h"
#include "api/e2b/reply.h"
#include "api/router.h"
#include "base/log.h"

extern const Route e2b_build_routes[];
extern const Route e2b_create_routes[];
extern const Route e2b_lifecycle_routes[];
extern const Route e2b_listing_routes[];
extern const Route e2b_monitoring_routes[];
extern const Route e2b_secret_routes[];
extern const Route e2b_snapshot_routes[];
extern const Route e2b_template_routes[];
extern const Route e2b_volume_routes[];

static const Route *const tables[] = {
    e2b_create_routes,   e2b_lifecycle_routes,
    e2b_listing_routes,  e2b_monitoring_routes,
    e2b_secret_routes,   e2b_snapshot_routes,
    e2b_template_routes, e2b_build_routes,
    e2b_volume_routes,   NULL,
};

/* E2B's CLI sends its key as a bearer token. */
static bool admit(ApiCall *call, GError **error)
{
    const Route *route = call->route;
    const HttpHead *request = call->http->request;
    const char *key = http_header_get(request, "X-API-Key");
    if (route->role != ROLE_NONE &&
        !(auth_admit(key ? key : api_bearer_token(request), &call->caller, error) &&
          auth_require(&call->caller, route->role, error)))
        return false;
    return !(route->flags & (ROUTE_JSON | ROUTE_OPTIONAL_JSON)) ||
           api_read_json(call, API_BODY_MAX, error);
}

/* Viewers read the audit log, and an E2B id opens public ports. The record has our own id. */
static void note_call(const HttpExchange *exchange, int status, void *data)
{
    const ApiCall *call = data;
    if (call->route && api_parameter(call, "id"))
        http_head_set_target(exchange->request, call->route->path);
    router_note_call(exchange, status, data);
}

bool e2b_rest_dispatch(HttpExchange *exchange)
{
    g_autofree char *path = http_request_path(exchange->request);
    if (g_str_has_prefix(path, "/v1/"))
        return false;
    g_auto(ApiCall) call = {
        .http = exchange, .request_id = log_request_id(), .parameters = json_object()};
    g_autoptr(GError) error = NULL;
    if (!router_find(tables, &call, path, &error) && error_is(error, ERROR_NOT_FOUND) &&
        !http_header_get(exchange->request, "X-API-Key"))
        return false;
    http_header_set(exchange->response, "X-Request-Id", call.request_id);
    exchange->on_response = note_call;
    exchange->on_response_data = &call;
    if (call.route && admit(&call, &error) && call.route->handle(&call, &error))
        return true;
    if (!error)
        error_set(&error, ERROR_INTERNAL, "the answer cannot be written as JSON");
    e2b_respond_error(exchange, error);
    return true;
}
