/* A sandbox's denials, and the policy that its records suggest. */
#include "api/call.h"
#include "base/id.h"
#include "control/egress/history.h"
#include "model/duration.h"
#include "model/network/need.h"

static json_t *denial_to_json(const Denial *denial)
{
    g_autofree char *option = need_format_option(denial->option, denial->value);
    return json_pack("{s:o, s:s?, s:s?, s:o}", "what", json_text(denial->what), "reason",
                     denial->reason, "detail", denial->detail, "option", json_text(option));
}

static bool get_denials(ApiCall *call, GError **error)
{
    g_autofree char *text = NULL;
    int64_t within = 0;
    g_autoptr(Sandbox) sandbox = api_sandbox(call, error);
    if (!sandbox || !http_request_query(call->http->request, "within", &text, error))
        return false;
    if (text && !duration_parse(text, &within, error))
        return fail_prefix(error, "`within`");
    g_autoptr(GPtrArray) denials =
        history_denials(&call->caller, sandbox->id, text ? clock_now() - within : 0, error);
    if (!denials)
        return false;
    bool has_more = denials->len > DENIALS_MAX;
    json_t *items = json_array();
    for (guint i = has_more; i < denials->len; i++)
        json_array_append_new(items, denial_to_json(denials->pdata[i]));
    return api_respond(call, 200, json_pack("{s:o, s:b}", "denials", items, "has_more", has_more));
}

/* A deleted one too, since `space run` leaves only those. */
static Sandbox *find_sandbox(const ApiCall *call, GError **error)
{
    const char *id = api_parameter(call, "sandbox_id");
    g_autoptr(Sandbox) sandbox = id_is_valid(id, "sbx_") ? sandbox_load(id, NULL) : NULL;
    if (sandbox && g_str_equal(sandbox->organization_id, call->caller.organization_id))
        return g_steal_pointer(&sandbox);
    return api_sandbox(call, error);
}

static bool suggest_policy(ApiCall *call, GError **error)
{
    bool is_whole = false;
    g_autoptr(Sandbox) sandbox = find_sandbox(call, error);
    json_t *policy =
        sandbox ? history_suggest_policy(&call->caller, sandbox, &is_whole, error) : NULL;
    return policy &&
           api_respond(call, 200,
                       json_pack("{s:o, s:b}", "policy", policy, "is_complete", is_whole));
}

const Route network_history_routes[] = {
    {"GET", "/v1/sandboxes/{sandbox_id}/denials", get_denials, ROLE_VIEWER},
    {"GET", "/v1/sandboxes/{sandbox_id}/suggested-policy", suggest_policy, ROLE_VIEWER},
    {0},
};
