/* Looking at a sandbox from outside. None of this is activity, or wakes it. */
#include "api/call.h"
#include "api/errors.h"
#include "control/node/node.h"
#include "http/sse.h"
#include "rpc/egress_methods.h"

#define METRICS_PERIOD SECONDS(1)

static json_t *read_stats(const ApiCall *call, GError **error)
{
    g_autoptr(Sandbox) sandbox = api_sandbox(call, error);
    if (!sandbox || (!state_has_vmm(sandbox->settled) && !sandbox_fail_not_running(sandbox, error)))
        return NULL;
    json_t *stats =
        node_ask(sandbox->node_id, WORKER_SANDBOX_STATS, &(SandboxCall){sandbox->id}, error);
    /* The rest is still worth having when the gateway does not answer. */
    json_object_set_new(stats, "net_gateway_reachable", json_false());
    json_object_update_new(stats, node_ask(sandbox->node_id, WORKER_SANDBOX_NETWORK_STATS,
                                           &(SandboxCall){sandbox->id}, NULL));
    json_object_del(stats, "knows_peers");
    json_object_set_new(stats, "sandbox_id", json_string(sandbox->id));
    return stats;
}

static bool get_stats(ApiCall *call, GError **error)
{
    return api_respond(call, 200, read_stats(call, error));
}

static bool stream_metrics(ApiCall *call, GError **error)
{
    auto_json json_t *stats = read_stats(call, error);
    if (!stats || !sse_start(call->http, 200, error))
        return false;
    g_autoptr(GError) end = NULL;
    while (stats) {
        if (!sse_send_json(call->http, "metrics", NULL, stats, error) ||
            !api_stream_wait(call, NULL, deadline_in(METRICS_PERIOD), error))
            return false;
        json_decref(stats);
        stats = read_stats(call, &end);
    }
    auto_json json_t *reason = api_error_to_json(end, PLANE_MANAGEMENT);
    return sse_send_json(call->http, "error", NULL, reason, error) &&
           http_respond_end(call->http, error);
}

static bool get_console(ApiCall *call, GError **error)
{
    g_autoptr(Sandbox) sandbox = api_sandbox(call, error);
    return sandbox && api_respond(call, 200,
                                  node_ask(sandbox->node_id, WORKER_SANDBOX_CONSOLE,
                                           &(SandboxCall){sandbox->id}, error));
}

const Route monitoring_routes[] = {
    {"GET", "/v1/sandboxes/{sandbox_id}/stats", get_stats, ROLE_VIEWER},
    {"GET", "/v1/sandboxes/{sandbox_id}/metrics-stream", stream_metrics, ROLE_VIEWER},
    {"GET", "/v1/sandboxes/{sandbox_id}/console", get_console, ROLE_MEMBER},
    {0},
};
