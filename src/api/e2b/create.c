/* New sandboxes: from a template, and as forks. */
#include "api/e2b/names.h"
#include "api/e2b/network.h"
#include "api/e2b/record.h"
#include "api/e2b/reply.h"
#include "api/router.h"
#include "base/tool.h"
#include "control/guest/guest.h"
#include "control/operation/lifecycle.h"
#include "store/store.h"

#define LIFETIME MINUTES(5)
#define OLD_LIFETIME SECONDS(15) /* on the route without /v2, and for forks */
#define FORKS_MAX 20

static bool read_lifecycle(const ApiCall *call, Expiry *expiry, IdlePolicy *policy, GError **error)
{
    bool pauses = false;
    bool keeps_memory = true;
    json_t *resume = NULL;
    expiry->lifetime = g_str_has_prefix(call->route->path, "/v2/") ? LIFETIME : OLD_LIFETIME;
    if (!e2b_read_timeout(call, &expiry->lifetime, error) ||
        !json_read_bool(call->body, "autoPause", JSON_OPTIONAL, &pauses, error) ||
        !json_read_bool(call->body, "autoPauseMemory", JSON_OPTIONAL, &keeps_memory, error) ||
        !json_read_object(call->body, "autoResume", JSON_OPTIONAL, &resume, error) ||
        !json_read_bool(resume, "enabled", JSON_OPTIONAL, &policy->wakes_on_access, error))
        return false;
    SandboxState paused = keeps_memory ? STATE_SUSPENDED : STATE_STOPPED;
    expiry->target = pauses ? paused : STATE_DELETED;
    return !policy->wakes_on_access || expiry->target != STATE_STOPPED ||
           fail(error, ERROR_INVALID, "`autoResume` needs `autoPauseMemory`");
}

/* Returns the settings for its record. */
static json_t *read_request(const ApiCall *call, SandboxSpec *spec, GError **error)
{
    const json_t *body = call->body;
    const char *template = NULL;
    json_t *network = NULL;
    bool has_internet = true;
    if (!e2b_refuse_fields(body, ARGV("volumeMounts", "mcp", "iam"), error) ||
        !json_read_string(body, "templateID", JSON_REQUIRED, &template, error) ||
        !json_read_object(body, "metadata", JSON_OPTIONAL, &spec->metadata, error) ||
        !json_read_object(body, "envVars", JSON_OPTIONAL, &spec->env, error) ||
        !json_read_bool(body, "allow_internet_access", JSON_OPTIONAL, &has_internet, error) ||
        !json_read_object(body, "network", JSON_OPTIONAL, &network, error) ||
        !e2b_network_check_ingress(network, call->http->request, error))
        return NULL;
    auto_json json_t *settings = json_pack("{s:s, s:b, s:O*}", "templateID", template,
                                           "allowInternetAccess", has_internet, "network", network);
    return e2b_check_settings(settings, error) ? g_steal_pointer(&settings) : NULL;
}

/* Returns {id, operation_id}. */
static json_t *enqueue(void *data, GError **error)
{
    const ApiCall *call = data;
    g_autofree char *id = e2b_id_new();
    IdlePolicy idle_policy = {0};
    SandboxSpec spec = {.idle_policy = &idle_policy};
    auto_json json_t *settings = read_request(call, &spec, error);
    if (!settings || !read_lifecycle(call, &spec.expiry, &idle_policy, error))
        return NULL;
    g_autofree char *template =
        e2b_name_for_create(&call->caller, json_get_string(settings, "templateID"), error);
    g_autoptr(Transaction) transaction = template ? store_begin(STORE_DURABLE, error) : NULL;
    auto_json json_t *policy =
        transaction ? e2b_network_policy(&call->caller, json_object_get(settings, "network"),
                                         json_get_bool(settings, "allowInternetAccess"), error)
                    : NULL;
    spec.template = template;
    spec.network_policy = policy;
    g_autoptr(Operation) create = policy ? lifecycle_create(&call->caller, &spec, error) : NULL;
    return create && e2b_sandbox_insert(id, create->sandbox_id, settings, error) &&
                   store_commit(transaction, error)
               ? json_pack("{s:s, s:s}", "id", id, "operation_id", create->id)
               : NULL;
}

static json_t *enqueue_once(ApiCall *call, GError **error)
{
    const HttpHead *request = call->http->request;
    if (!http_header_get(request, "Idempotency-Key"))
        return enqueue(call, error);
    return router_check_idempotency_key(request, error)
               ? api_idempotent(call, STORE_DURABLE, enqueue, call, NULL, error)
               : NULL;
}

static bool create_sandbox(ApiCall *call, GError **error)
{
    auto_json json_t *queued = enqueue_once(call, error);
    if (!queued || !operation_wait_success(json_get_string(queued, "operation_id"),
                                           deadline_in(E2B_OPERATION_TIMEOUT), error))
        return false;
    json_object_update(call->parameters, queued);
    g_autoptr(E2bSandbox) sandbox = e2b_sandbox_of(call, error);
    return sandbox && api_respond(call, 201, e2b_sandbox_to_json(sandbox, call->http));
}

/* `result` is one of a fork's. The child has its parent's settings, and tokens of its own. */
static E2bSandbox *adopt_child(const E2bSandbox *parent, const json_t *result, int64_t lifetime,
                               GError **error)
{
    const char *sandbox_id = json_get_string(result, "sandbox_id");
    if (!sandbox_id) {
        error_set_from_json(error, json_object_get(result, "error"));
        return NULL;
    }
    g_autofree char *id = e2b_id_new();
    g_autoptr(Transaction) transaction = store_begin(STORE_DURABLE, error);
    return transaction && e2b_sandbox_insert(id, sandbox_id, parent->settings, error) &&
                   expiry_set(sandbox_id, lifetime, error) && store_commit(transaction, error)
               ? e2b_sandbox_load(id, error)
               : NULL;
}

static json_t *run_fork(const E2bSandbox *parent, int64_t count, GError **error)
{
    if (!guest_admit(parent->core, GUEST_USE_ACCESS, error))
        return NULL;
    g_autoptr(Operation) queued = lifecycle_fork(parent->core, count, error);
    g_autoptr(Operation) done =
        queued && operation_wait_success(queued->id, deadline_in(E2B_OPERATION_TIMEOUT), error)
            ? operation_wait(queued->id, 0, error)
            : NULL;
    return done ? json_incref(json_object_get(done->result, "results")) : NULL;
}

static bool fork_sandbox(ApiCall *call, GError **error)
{
    int64_t count = 1;
    int64_t lifetime = OLD_LIFETIME;
    g_autoptr(E2bSandbox) parent = e2b_sandbox_of(call, error);
    if (!parent || !e2b_read_timeout(call, &lifetime, error) ||
        !json_read_int(call->body, "count", JSON_OPTIONAL, 1, FORKS_MAX, &count, error))
        return false;
    auto_json json_t *results = run_fork(parent, count, error);
    json_t *items = results ? json_array() : NULL;
    for (size_t i = 0; i < json_array_size(results); i++) {
        g_autoptr(GError) failure = NULL;
        g_autoptr(E2bSandbox) child =
            adopt_child(parent, json_array_get(results, i), lifetime, &failure);
        json_array_append_new(
            items, child ? json_pack("{s:o}", "sandbox", e2b_sandbox_to_json(child, call->http))
                         : json_pack("{s:o}", "error", e2b_error_to_json(failure)));
    }
    return api_respond(call, 201, items);
}

const Route e2b_create_routes[] = {
    {"POST", "/sandboxes", create_sandbox, ROLE_MEMBER, ROUTE_JSON},
    {"POST", "/v2/sandboxes", create_sandbox, ROLE_MEMBER, ROUTE_JSON},
    {"POST", "/sandboxes/{id}/fork", fork_sandbox, ROLE_MEMBER, ROUTE_OPTIONAL_JSON},
    {0},
};
