/* What anyone may ask about the service itself. */
#include "api/call.h"
#include "api/description.h"
#include "control/node/node.h"

static bool get_health(ApiCall *call, G_GNUC_UNUSED GError **error)
{
    return api_respond(call, 200, json_pack("{s:s}", "status", "ok"));
}

static bool get_readiness(ApiCall *call, GError **error)
{
    /* Workers may be joining by way of a balancer that waits for this. */
    return (nodes_are_remote() || node_wait_ready(NULL, 0, error)) && store_check(error) &&
           get_health(call, error);
}

static bool get_openapi(ApiCall *call, G_GNUC_UNUSED GError **error)
{
    return api_respond(call, 200, json_incref(description_document()));
}

const Route service_routes[] = {
    {"GET", "/healthz", get_health},
    {"GET", "/readyz", get_readiness},
    {"GET", "/openapi.json", get_openapi},
    {"GET", "/openapi-m1.json", get_openapi},
    {"GET", "/openapi-full.json", get_openapi},
    {0},
};
