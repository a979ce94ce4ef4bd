/* The model may learn what was denied, and may ask for access. Only a person grants it. */
#include "api/mcp/tools.h"
#include "control/egress/approval.h"
#include "control/egress/history.h"
#include "control/egress/network.h"
#include "control/operation/operation.h"
#include "store/bus.h"

#include <poll.h>

#define UPDATE_TIMEOUT SECONDS(10)

static const char *access_of(const char *option)
{
    return g_str_has_prefix(option, "--allow-") ? option + strlen("--allow-") : "full";
}

static void add_denial(GString *text, const Sandbox *sandbox, const Denial *denial)
{
    g_string_append_printf(text, "\n- %s: ", denial->what);
    if (!denial->value) {
        g_string_append(text, denial->detail ? denial->detail : denial->reason);
        return;
    }
    auto_json json_t *arguments = json_pack("{s:s, s:o}", "access", access_of(denial->option),
                                            "destination", json_text(denial->value));
    g_autofree char *call = json_format(arguments);
    g_autofree char *option = need_format_option(denial->option, denial->value);
    g_string_append_printf(text,
                           "call request_access with %s, or the user can run `space update %s %s`",
                           call, option, sandbox->id);
}

void tool_explain_denials(ToolCall *call, const Sandbox *sandbox, int64_t since)
{
    g_autoptr(GPtrArray) denials =
        history_denials(call->workspace.caller, sandbox->id, since, NULL);
    if (!denials || denials->len == 0)
        return;
    g_autoptr(GString) text = g_string_new("[The sandbox's network policy denied:");
    for (guint i = 0; i < denials->len; i++)
        add_denial(text, sandbox, denials->pdata[i]);
    tool_say(call, "%s]", text->str);
}

static json_t *read_rule(const ToolCall *call, GError **error)
{
    const char *text = NULL, *access = "read";
    if (!json_read_string(call->arguments, "destination", JSON_REQUIRED, &text, error) ||
        !json_read_string(call->arguments, "access", JSON_OPTIONAL, &access, error))
        return NULL;
    if (g_str_equal(access, "push"))
        return destination_json_from_push(text, error);
    if (g_str_equal(access, "read"))
        return destination_json_from_place(text, json_pack("{s:s}", "access", access), error);
    if (g_str_equal(access, "full"))
        return destination_json_from_place(text, NULL, error);
    error_set(error, ERROR_INVALID, "`access` must be read, push or full");
    return NULL;
}

static bool is_granted(const Sandbox *sandbox, const json_t *rule)
{
    g_autoptr(NetworkPolicy) policy = network_policy_of(sandbox, NULL);
    g_autoptr(Destination) wanted = destination_from_json(rule, NULL);
    return policy && wanted && destinations_cover(policy->allow, wanted, UNLISTED_PORTS_WEB);
}

static Approval *await_answer(const ToolCall *call, const char *id, Deadline deadline,
                              GError **error)
{
    const Caller *caller = call->workspace.caller;
    g_autoptr(Subscription) changes =
        bus_subscribe(TOPIC_APPROVALS, caller->organization_id, error);
    while (changes) {
        g_autoptr(Approval) approval = approval_get(caller, id, error);
        if (!approval || approval->state != APPROVAL_PENDING || deadline_poll_ms(deadline) == 0 ||
            http_client_is_gone(call->http))
            return g_steal_pointer(&approval);
        struct pollfd waits[] = {{subscription_fd(changes), POLLIN},
                                 {stream_fd(call->http->stream), POLLRDHUP}};
        poll(waits, G_N_ELEMENTS(waits),
             deadline_poll_ms(MIN(deadline, deadline_in(approval->expires_at - clock_now()))));
        subscription_wait(changes, deadline_in(0));
    }
    return NULL;
}

/* The answer comes before the update that adds its rule is done. */
static bool await_updates(const Sandbox *sandbox, GError **error)
{
    g_autoptr(GPtrArray) pending = operation_list_pending(sandbox->id, error);
    for (guint i = 0; pending && i < pending->len; i++) {
        const Operation *operation = pending->pdata[i];
        if (operation->verb == VERB_UPDATE &&
            !operation_wait_success(operation->id, deadline_in(UPDATE_TIMEOUT), error))
            return false;
    }
    return pending;
}

static bool tell_answer(ToolCall *call, const Sandbox *sandbox, const Approval *approval,
                        GError **error)
{
    if (approval->state == APPROVAL_REJECTED)
        return fail(error, ERROR_FORBIDDEN, "The user has rejected this.");
    if (approval->state == APPROVAL_EXPIRED)
        return fail(error, ERROR_TIMEOUT, "Nobody answered in time.");
    if (approval->state == APPROVAL_PENDING) {
        tool_say(call,
                 "Nothing is granted yet. Ask the user to run `space approve %s` on their own "
                 "machine. To go on waiting, make the same call again.",
                 approval->id);
        return true;
    }
    if (!await_updates(sandbox, error))
        return false;
    tool_say(call, "The user has approved this.");
    return true;
}

bool tool_request_access(ToolCall *call, GError **error)
{
    const char *reason = NULL;
    int64_t seconds = 0;
    auto_json json_t *rule = read_rule(call, error);
    if (!rule || !json_read_string(call->arguments, "reason", JSON_OPTIONAL, &reason, error) ||
        !json_read_int(call->arguments, "wait_seconds", JSON_OPTIONAL, 0, TOOL_WAIT_MAX, &seconds,
                       error))
        return false;
    g_autoptr(Sandbox) sandbox = tool_sandbox(call, error);
    if (sandbox && is_granted(sandbox, rule)) {
        tool_say(call, "The policy allows this already, unless an entry of `deny` forbids it.");
        return true;
    }
    g_autoptr(Approval) asked =
        sandbox ? approval_ask_for_rule(sandbox, rule, reason, error) : NULL;
    g_autoptr(Approval) approval =
        asked ? await_answer(call, asked->id, deadline_in(SECONDS(seconds)), error) : NULL;
    return approval && tell_answer(call, sandbox, approval, error);
}
