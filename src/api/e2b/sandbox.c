#include "api/e2b/sandbox.h"

#include "api/e2b/front.h"
#include "api/e2b/reply.h"
#include "api/e2b/volumes.h"
#include "api/listener.h"
#include "api/ports/preview.h"
#include "control/e2b/tokens.h"

static bool has_consent;

const Setting e2b_settings[] = {
    {"e2b-public-ports", SETTING_BOOL, &has_consent,
     "Off loopback or through a proxy too, let whoever knows an E2B sandbox's id reach its ports"},
    {0},
};

E2bSandbox *e2b_sandbox_of(const ApiCall *call, GError **error)
{
    g_autoptr(E2bSandbox) sandbox = e2b_sandbox_load(api_parameter(call, "id"), error);
    if (!sandbox)
        return NULL;
    if (!g_str_equal(sandbox->core->organization_id, call->caller.organization_id)) {
        error_set(error, ERROR_NOT_FOUND, "no such sandbox");
        return NULL;
    }
    /* For the audit log. */
    json_object_set_new(call->parameters, "sandbox_id", json_string(sandbox->core->id));
    return g_steal_pointer(&sandbox);
}

bool e2b_sandbox_is_running(const E2bSandbox *sandbox)
{
    return state_destination(sandbox->core->state) == STATE_RUNNING ||
           sandbox_is_set_aside(sandbox->core);
}

/* A proxy in front of a loopback listener brings in the world. */
static bool is_forwarded(const HttpHead *request)
{
    for (size_t i = 0; i < request->header_count; i++) {
        g_autofree char *name = g_ascii_strdown(request->headers[i].name, -1);
        if (g_str_equal(name, "forwarded") || g_str_has_prefix(name, "x-forwarded-"))
            return true;
    }
    return false;
}

bool e2b_allows_public_ports(const HttpHead *request)
{
    return has_consent || (listener_is_on_loopback() && !is_forwarded(request));
}

bool e2b_sandbox_is_public(const E2bSandbox *sandbox, const HttpHead *request)
{
    return e2b_allows_public_ports(request) &&
           !json_is_false(json_object_get(sandbox->settings.network, "allowPublicTraffic"));
}

json_t *e2b_sandbox_identity_variables(const E2bSandbox *sandbox, GError **error)
{
    auto_json json_t *own = sandbox_env(sandbox->core, error);
    if (!own)
        return NULL;
    json_t *variables = json_pack("{s:s, s:s, s:s, s:s}", "E2B_SANDBOX", "true", "E2B_SANDBOX_ID",
                                  sandbox->id, "E2B_TEMPLATE_ID", sandbox->settings.template,
                                  "E2B_TEAM_ID", sandbox->core->organization_id);
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach (own, name, value)
        json_object_del(variables, name);
    return variables;
}

static json_t *identity_of(const E2bSandbox *sandbox)
{
    const char *template = sandbox->settings.template;
    return json_pack("{s:s, s:s, s:s, s:s, s:s, s:I, s:I}", "sandboxID", sandbox->id, "templateID",
                     template, "alias", template, "clientID", "space", "envdVersion",
                     E2B_ENVD_VERSION, "cpuCount", (json_int_t)sandbox->core->shape.vcpu,
                     "memoryMB", (json_int_t)sandbox->core->shape.memory_mib);
}

json_t *e2b_sandbox_to_json(const E2bSandbox *sandbox, const ApiCall *call, GError **error)
{
    E2bTokens tokens;
    if (!e2b_tokens_issue(&call->caller, sandbox->core->id, &tokens, error))
        return NULL;
    bool is_public = e2b_sandbox_is_public(sandbox, call->http->request);
    g_autofree char *domain = preview_domain(call->http);
    json_t *json = identity_of(sandbox);
    json_object_update_new(json, json_pack("{s:s, s:s, s:s?}", "domain", domain, "envdAccessToken",
                                           tokens.envd, "trafficAccessToken",
                                           is_public ? NULL : tokens.traffic));
    return json;
}

json_t *e2b_sandbox_to_detail(const E2bSandbox *sandbox)
{
    const Sandbox *core = sandbox->core;
    int64_t retention = core->spec.expiry.retention;
    json_t *json = identity_of(sandbox);
    json_object_set_new(json, "allowInternetAccess", json_boolean(sandbox->settings.has_internet));
    json_object_set(json, "network", sandbox->settings.network);
    if (!e2b_sandbox_is_running(sandbox) && core->state == core->settled)
        json_object_set_new(json, "pauseMode",
                            json_string(core->settled == STATE_STOPPED ? "filesystem" : "full"));
    json_object_update_new(
        json,
        json_pack("{s:o, s:o, s:s, s:o, s:o, s:I, s:O, s:o, s:{s:s, s:b}}", "startedAt",
                  api_time(core->created_at), "endAt",
                  api_time(core->expires_at ? core->expires_at : core->updated_at), "state",
                  e2b_sandbox_is_running(sandbox) ? "running" : "paused", "pausedRetentionSeconds",
                  retention ? json_integer(retention / SECONDS(1)) : json_null(), "expiresAt",
                  api_time(core->discard_at), "diskSizeMB", (json_int_t)core->shape.disk_mib,
                  "metadata", core->spec.metadata, "volumeMounts",
                  e2b_volume_mounts_to_json(&core->spec), "lifecycle", "onTimeout",
                  core->spec.expiry.target == STATE_DELETED ? "kill" : "pause", "autoResume",
                  core->idle_policy.wakes_on_access));
    return json;
}
