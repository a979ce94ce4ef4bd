#include "api/call.h"
#include "control/node/pool.h"

static bool list_pools(ApiCall *call, GError **error)
{
    return api_respond(call, 200, pool_list(error));
}

static bool set_pool(ApiCall *call, GError **error)
{
    const char *template = NULL;
    int64_t size = 0;
    Shape resources = {0};
    return json_read_string(call->body, "template", JSON_REQUIRED, &template, error) &&
           json_read_int(call->body, "size", JSON_REQUIRED, INT64_MIN, INT64_MAX, &size, error) &&
           shape_read(call->body, &resources, error) &&
           pool_set(&call->caller, template, resources, size, error) && list_pools(call, error);
}

const Route pool_routes[] = {
    {"GET", "/v1/pools", list_pools, ROLE_OPERATOR},
    {"PUT", "/v1/pools", set_pool, ROLE_OPERATOR, ROUTE_JSON},
    {0},
};
