/* What waits for a person, and their answers. */
#include "api/page.h"
#include "base/id.h"
#include "control/egress/approval.h"
#include "http/sse.h"

#define STREAM_BATCH 500
/* A round of a stream looks this far back, for changes that were still being committed. */
#define STREAM_OVERLAP SECONDS(10)

static char *summarize(const Approval *approval)
{
    Need need = need_from_json(approval->request);
    if (approval->request)
        return need_describe(&need);
    g_autoptr(Destination) rule = destination_from_json(approval->rule, NULL);
    g_autofree char *text = rule ? destination_to_text(rule) : NULL;
    return g_strconcat("for good, allow ", text, NULL);
}

static json_t *approval_to_json(const Approval *approval)
{
    if (!approval)
        return NULL;
    g_autofree char *summary = summarize(approval);
    return json_pack("{s:s, s:s, s:s, s:o, s:O?, s:O, s:s?, s:s?, s:s?, s:o, s:o}", "id",
                     approval->id, "sandbox_id", approval->sandbox_id, "state",
                     approval_state_name(approval->state), "summary", json_text(summary), "request",
                     approval->request, "rule", approval->rule, "note", approval->note, "scope",
                     approval_scope_name(approval->scope), "answered_by", approval->answered_by,
                     "created_at", api_time(approval->created_at), "expires_at",
                     api_time(approval->expires_at));
}

typedef struct {
    ApprovalQuery query;
    json_t *states; /* that the client has, by id; NULL before the first round */
    int64_t next_expiry;
} Watch;

static void watch_clear(Watch *watch)
{
    json_decref(watch->states);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Watch, watch_clear)

static bool send_if_changed(ApiCall *call, Watch *watch, const json_t *before,
                            const Approval *approval, GError **error)
{
    const char *state = approval_state_name(approval->state);
    bool is_pending = approval->state == APPROVAL_PENDING;
    json_object_set_new(watch->states, approval->id, json_string(state));
    if (is_pending)
        watch->next_expiry = MIN(watch->next_expiry, approval->expires_at);
    if (before ? g_strcmp0(json_get_string(before, approval->id), state) == 0 : !is_pending)
        return true;
    auto_json json_t *json = approval_to_json(approval);
    return sse_send_json(call->http, "approval", NULL, json, error);
}

static bool send_round(ApiCall *call, Watch *watch, GError **error)
{
    auto_json json_t *before = watch->states;
    ApprovalQuery query = watch->query;
    g_autofree char *position = NULL;
    watch->states = json_object();
    watch->query.since = clock_now() - STREAM_OVERLAP;
    watch->next_expiry = clock_now() + HOURS(24);
    for (guint count = STREAM_BATCH; count == STREAM_BATCH; query.after_id = position) {
        g_autoptr(GPtrArray) approvals = approval_list(&call->caller, &query, error);
        if (!approvals)
            return false;
        count = approvals->len;
        for (guint i = 0; i < count; i++) {
            const Approval *approval = approvals->pdata[i];
            if (!send_if_changed(call, watch, before, approval, error))
                return false;
            g_free(position);
            position = g_strdup(approval->id);
        }
    }
    return before || sse_send(call->http, "synced", NULL, "{}", error);
}

static bool stream_approvals(ApiCall *call, const char *sandbox_id, GError **error)
{
    g_autoptr(Subscription) changes =
        bus_subscribe(TOPIC_APPROVALS, call->caller.organization_id, error);
    if (!changes || !sse_start(call->http, 200, error))
        return false;
    g_auto(Watch) watch = {
        {sandbox_id, .since = clock_now() - STREAM_OVERLAP, .limit = STREAM_BATCH}};
    while (send_round(call, &watch, error) &&
           api_stream_wait(call, changes, deadline_in(watch.next_expiry - clock_now()), error))
        ;
    return false;
}

static bool list_approvals(ApiCall *call, GError **error)
{
    g_autofree char *sandbox_id = NULL;
    g_autofree char *state = NULL;
    g_auto(Page) page = {0};
    if (!http_request_query(call->http->request, "sandbox_id", &sandbox_id, error) ||
        !http_request_query(call->http->request, "state", &state, error) ||
        !page_read(call, "approvals", &page, error))
        return false;
    if (sandbox_id && !id_is_valid(sandbox_id, "sbx_"))
        return fail_field(error, "sandbox_id", "a sandbox's id is `sbx_` and a UUID");
    bool is_pending = !state || g_str_equal(state, "pending");
    if (!is_pending && !g_str_equal(state, "any"))
        return fail_field(error, "state", "`state` must be pending or any");
    if (sse_is_accepted(call->http->request))
        return stream_approvals(call, sandbox_id, error);
    ApprovalQuery query = {sandbox_id, is_pending, 0, page.position, page.limit + 1};
    g_autoptr(GPtrArray) approvals = approval_list(&call->caller, &query, error);
    json_t *items = approvals ? json_array() : NULL;
    for (guint i = 0; approvals && i < approvals->len; i++)
        json_array_append_new(items, approval_to_json(approvals->pdata[i]));
    return page_respond(call, &page, items, "id");
}

static bool get_approval(ApiCall *call, GError **error)
{
    g_autoptr(Approval) approval =
        approval_get(&call->caller, api_parameter(call, "approval_id"), error);
    return api_respond(call, 200, approval_to_json(approval));
}

static bool answer(ApiCall *call, ApprovalState state, GError **error)
{
    const char *name = NULL;
    if (!json_read_string(call->body, "scope", JSON_OPTIONAL, &name, error))
        return false;
    ApprovalScope scope = APPROVAL_SCOPE_UNSET;
    while (g_strcmp0(approval_scope_name(scope), name) != 0)
        if (scope++ == APPROVAL_FOR_SANDBOX)
            return fail_field(error, "scope", "`scope` must be once or sandbox");
    g_autoptr(Approval) approval =
        approval_answer(&call->caller, api_parameter(call, "approval_id"), state, scope, error);
    return api_respond(call, 200, approval_to_json(approval));
}

static bool approve(ApiCall *call, GError **error)
{
    return answer(call, APPROVAL_APPROVED, error);
}

static bool reject(ApiCall *call, GError **error)
{
    return answer(call, APPROVAL_REJECTED, error);
}

const Route approval_routes[] = {
    {"GET", "/v1/approvals", list_approvals, ROLE_VIEWER},
    {"GET", "/v1/approvals/{approval_id}", get_approval, ROLE_VIEWER},
    {"POST", "/v1/approvals/{approval_id}:approve", approve, ROLE_MEMBER, ROUTE_OPTIONAL_JSON},
    {"POST", "/v1/approvals/{approval_id}:reject", reject, ROLE_MEMBER, ROUTE_OPTIONAL_JSON},
    {0},
};
