#include "api/call.h"
#include "control/metrics.h"
#include "control/tenancy/organization.h"

static bool get_metrics(ApiCall *call, GError **error)
{
    if (call->caller.role != ROLE_OPERATOR && !organization_require_first(&call->caller, error))
        return false;
    g_autoptr(GString) text = metrics_report(error);
    if (text)
        http_respond(call->http, 200, "text/plain; version=0.0.4", text->str, text->len);
    return text != NULL;
}

const Route prometheus_routes[] = {
    {"GET", "/metrics", get_metrics, ROLE_VIEWER},
    {0},
};
