/* Changing a sandbox. E2B's pause is our suspend or, without memory, our stop. */
#include "control/operation/lifecycle.h"
#include "api/e2b/network.h"
#include "api/e2b/reply.h"
#include "api/e2b/sandbox.h"
#include "base/tool.h"
#include "control/egress/network.h"
#include "control/guest/agent.h"
#include "store/store.h"

#define CONNECT_LIFETIME MINUTES(5)
#define REFRESH_MIN SECONDS(15)
#define REFRESH_SECONDS_MAX 3600

static bool act(const E2bSandbox *sandbox, Verb verb, GError **error)
{
    return e2b_await(lifecycle_act(sandbox->core, verb, error), error);
}

static E2bSandbox *running_sandbox_of(const ApiCall *call, ErrorCode code, GError **error)
{
    g_autoptr(E2bSandbox) sandbox = e2b_sandbox_of(call, error);
    if (!sandbox || e2b_sandbox_is_running(sandbox))
        return g_steal_pointer(&sandbox);
    error_set(error, code, "the sandbox is paused");
    return NULL;
}

static bool kill_sandbox(ApiCall *call, GError **error)
{
    g_autoptr(E2bSandbox) sandbox = e2b_sandbox_of(call, error);
    return sandbox && act(sandbox, VERB_DELETE, error) && api_respond_empty(call, 204);
}

static bool set_timeout(ApiCall *call, GError **error)
{
    int64_t lifetime = 0;
    g_autoptr(E2bSandbox) sandbox = running_sandbox_of(call, ERROR_NOT_FOUND, error);
    return sandbox && e2b_read_timeout(call, &lifetime, error) &&
           expiry_set(sandbox->core->id, lifetime, error) && api_respond_empty(call, 204);
}

static bool refresh(ApiCall *call, GError **error)
{
    int64_t seconds = 0;
    g_autoptr(E2bSandbox) sandbox = running_sandbox_of(call, ERROR_NOT_FOUND, error);
    return sandbox &&
           json_read_int(call->body, "duration", JSON_OPTIONAL, 0, REFRESH_SECONDS_MAX, &seconds,
                         error) &&
           expiry_extend(sandbox->core->id, MAX(SECONDS(seconds), REFRESH_MIN), error) &&
           api_respond_empty(call, 204);
}

static bool set_retention(ApiCall *call, GError **error)
{
    int64_t retention = 0;
    g_autoptr(E2bSandbox) sandbox = e2b_sandbox_of(call, error);
    return sandbox && e2b_read_retention(call, &retention, error) &&
           expiry_set_retention(sandbox->core->id, retention, error) &&
           api_respond_empty(call, 204);
}

static bool pause_sandbox(ApiCall *call, GError **error)
{
    bool keeps_memory = true;
    bool needs_health = false;
    g_autoptr(E2bSandbox) sandbox = running_sandbox_of(call, ERROR_CONFLICT, error);
    if (!sandbox || !json_read_bool(call->body, "memory", JSON_OPTIONAL, &keeps_memory, error) ||
        !json_read_bool(call->body, "requireHealthyGuest", JSON_OPTIONAL, &needs_health, error))
        return false;
    if (needs_health && sandbox->core->state == STATE_RUNNING &&
        !agent_metrics(sandbox->core->id, &(GuestMetrics){0}, NULL))
        return fail(error, ERROR_UNAVAILABLE, "the guest does not answer");
    return act(sandbox, keeps_memory ? VERB_SUSPEND : VERB_STOP, error) &&
           api_respond_empty(call, 204);
}

static bool refuse_resizing(const ApiCall *call, Shape present, GError **error)
{
    Shape asked = present;
    return e2b_read_shape(call, &asked, error) &&
           ((asked.vcpu == present.vcpu && asked.memory_mib == present.memory_mib) ||
            fail(error, ERROR_INVALID,
                 "`cpuCount` and `memoryMB` can be set only when a sandbox is created"));
}

static bool resume(const E2bSandbox *sandbox, bool keeps_memory, GError **error)
{
    if (state_destination(sandbox->core->state) == STATE_STOPPED)
        return act(sandbox, VERB_START, error);
    return keeps_memory ? act(sandbox, VERB_WAKE, error)
                        : act(sandbox, VERB_STOP, error) && act(sandbox, VERB_START, error);
}

static bool connect_sandbox(ApiCall *call, GError **error)
{
    int64_t lifetime = CONNECT_LIFETIME;
    bool keeps_memory = true;
    g_autoptr(E2bSandbox) sandbox = e2b_sandbox_of(call, error);
    if (!sandbox || !e2b_read_timeout(call, &lifetime, error) ||
        !refuse_resizing(call, sandbox->core->shape, error) ||
        !json_read_bool(call->body, "memory", JSON_OPTIONAL, &keeps_memory, error))
        return false;
    if (json_get_bool(call->body, "autoPause") &&
        sandbox->core->spec.expiry.target == STATE_DELETED)
        return fail(error, ERROR_INVALID, "`autoPause` can be set only when a sandbox is created");
    const char *id = sandbox->core->id;
    bool was_running = e2b_sandbox_is_running(sandbox);
    bool is_ok = was_running
                     ? expiry_extend(id, lifetime, error)
                     : resume(sandbox, keeps_memory, error) && expiry_set(id, lifetime, error);
    return is_ok &&
           api_respond(call, was_running ? 200 : 201, e2b_sandbox_to_json(sandbox, call, error));
}

static Operation *enqueue_network(const ApiCall *call, const E2bSandbox *sandbox,
                                  const E2bSettings *settings, GError **error)
{
    auto_json json_t *encoded = e2b_settings_encode(settings, error);
    g_autoptr(Transaction) transaction = encoded ? store_begin(STORE_DURABLE, error) : NULL;
    auto_json json_t *asked =
        transaction ? e2b_network_policy(&call->caller, call->body, settings->has_internet, error)
                    : NULL;
    auto_json json_t *policy = asked ? network_admit(asked, error) : NULL;
    if (!policy || !network_check_change(&call->caller, sandbox->core, policy, error))
        return NULL;
    SandboxChange change = {.network_policy = policy, .hook = {E2B_HOOK_UPDATE, encoded}};
    g_autoptr(Operation) update = lifecycle_update(sandbox->core, &change, error);
    return update && store_commit(transaction, error) ? g_steal_pointer(&update) : NULL;
}

static bool update_network(ApiCall *call, GError **error)
{
    g_autoptr(E2bSandbox) sandbox = running_sandbox_of(call, ERROR_CONFLICT, error);
    if (!sandbox)
        return false;
    /* The members that concern the way in stay as they were. */
    auto_json json_t *network = json_object();
    json_object_update(network, sandbox->settings.network);
    for (const char *const *key = ARGV("allowOut", "denyOut", "rules"); *key; key++) {
        json_object_del(network, *key);
        json_object_set(network, *key, json_object_get(call->body, *key));
    }
    E2bSettings settings = {sandbox->settings.template, .has_internet = true, network};
    return json_read_bool(call->body, "allow_internet_access", JSON_OPTIONAL,
                          &settings.has_internet, error) &&
           e2b_await(enqueue_network(call, sandbox, &settings, error), error) &&
           api_respond_empty(call, 204);
}

const Route e2b_lifecycle_routes[] = {
    {"DELETE", "/sandboxes/{id}", kill_sandbox, ROLE_MEMBER},
    {"POST", "/sandboxes/{id}/timeout", set_timeout, ROLE_MEMBER, ROUTE_JSON},
    {"POST", "/sandboxes/{id}/refreshes", refresh, ROLE_MEMBER, ROUTE_OPTIONAL_JSON},
    {"POST", "/sandboxes/{id}/pause", pause_sandbox, ROLE_MEMBER, ROUTE_OPTIONAL_JSON},
    {"POST", "/sandboxes/{id}/resume", connect_sandbox, ROLE_MEMBER, ROUTE_OPTIONAL_JSON},
    {"POST", "/sandboxes/{id}/connect", connect_sandbox, ROLE_MEMBER, ROUTE_OPTIONAL_JSON},
    {"POST", "/v2/sandboxes/{id}/connect", connect_sandbox, ROLE_MEMBER, ROUTE_OPTIONAL_JSON},
    {"PUT", "/sandboxes/{id}/paused-retention", set_retention, ROLE_MEMBER, ROUTE_JSON},
    {"PUT", "/sandboxes/{id}/network", update_network, ROLE_MEMBER, ROUTE_JSON},
    {0},
};
