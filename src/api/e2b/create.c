/* New sandboxes: from a template, and as forks. */
#include "api/e2b/names.h"
#include "api/e2b/network.h"
#include "api/e2b/reply.h"
#include "api/e2b/sandbox.h"
#include "api/e2b/volumes.h"
#include "api/journal.h"
#include "api/router.h"
#include "base/tool.h"
#include "control/e2b/tokens.h"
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
        !e2b_read_retention(call, &expiry->retention, error) ||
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

static bool read_request(const ApiCall *call, SandboxSpec *spec, E2bSettings *settings,
                         GError **error)
{
    const json_t *body = call->body;
    return e2b_refuse_fields(body, ARGV("mcp", "iam"), error) &&
           e2b_read_shape(call, &spec->resources, error) &&
           json_read_string(body, "templateID", JSON_REQUIRED, &settings->template, error) &&
           json_read_object(body, "metadata", JSON_OPTIONAL, &spec->metadata, error) &&
           json_read_object(body, "envVars", JSON_OPTIONAL, &spec->env, error) &&
           json_read_bool(body, "allow_internet_access", JSON_OPTIONAL, &settings->has_internet,
                          error) &&
           json_read_object(body, "network", JSON_OPTIONAL, &settings->network, error) &&
           e2b_network_check_ingress(settings->network, call->http->request, error);
}

/* Returns {operation_id, sandbox_id}. The tokens and the audit record share its commit. */
static json_t *enqueue(void *data, GError **error)
{
    ApiCall *call = data;
    IdlePolicy idle_policy = {0};
    SandboxSpec spec = {.idle_policy = &idle_policy};
    E2bSettings settings = {.has_internet = true};
    if (!read_request(call, &spec, &settings, error) ||
        !read_lifecycle(call, &spec.expiry, &idle_policy, error))
        return NULL;
    auto_json json_t *mounts = spec.volume_mounts = e2b_volume_mounts_read(call->body, error);
    auto_json json_t *encoded = mounts ? e2b_settings_encode(&settings, error) : NULL;
    g_autofree char *template =
        encoded ? e2b_name_for_create(&call->caller, settings.template, error) : NULL;
    g_autoptr(Transaction) transaction = template ? store_begin(STORE_DURABLE, error) : NULL;
    auto_json json_t *policy = transaction ? e2b_network_policy(&call->caller, settings.network,
                                                                settings.has_internet, error)
                                           : NULL;
    spec.template = template;
    spec.keeps_services_running = true; /* on E2B, a start command lacks the sandbox's variables */
    spec.network_policy = policy;
    CreateOptions options = {.hook = {E2B_HOOK_CREATE, encoded}};
    g_autoptr(Operation) create =
        policy ? lifecycle_create(&call->caller, &spec, &options, error) : NULL;
    if (!create || !e2b_tokens_issue(&call->caller, create->sandbox_id, &(E2bTokens){0}, error))
        return NULL;
    auto_json json_t *queued =
        json_pack("{s:s, s:s}", "operation_id", create->id, "sandbox_id", create->sandbox_id);
    return journal_save(call, queued, error) && store_commit(transaction, error)
               ? g_steal_pointer(&queued)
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

static Operation *await_result(const char *operation_id, GError **error)
{
    return operation_wait_success(operation_id, deadline_in(E2B_OPERATION_TIMEOUT), error)
               ? operation_wait(operation_id, 0, error)
               : NULL;
}

static bool create_sandbox(ApiCall *call, GError **error)
{
    auto_json json_t *queued = enqueue_once(call, error);
    g_autoptr(Operation) create =
        queued ? await_result(json_get_string(queued, "operation_id"), error) : NULL;
    if (!create)
        return e2b_fail_if_full("sandboxes", error);
    /* For the audit log. */
    json_object_update(call->parameters, queued);
    json_object_set_new(call->parameters, "sandbox_id", json_string(create->sandbox_id));
    g_autoptr(E2bSandbox) sandbox = e2b_sandbox_load_by_core(create->sandbox_id, error);
    return sandbox && api_respond(call, 201, e2b_sandbox_to_json(sandbox, call, error));
}

static json_t *fork_result_to_json(const ApiCall *call, const json_t *result)
{
    g_autoptr(GError) failure = NULL;
    const char *sandbox_id = json_get_string(result, "sandbox_id");
    g_autoptr(E2bSandbox) child =
        sandbox_id ? e2b_sandbox_load_by_core(sandbox_id, &failure) : NULL;
    json_t *json = child ? e2b_sandbox_to_json(child, call, &failure) : NULL;
    if (json)
        return json_pack("{s:o}", "sandbox", json);
    if (!sandbox_id)
        error_set_from_json(&failure, json_object_get(result, "error"));
    return json_pack("{s:o}", "error", e2b_error_to_json(failure));
}

static bool fork_sandbox(ApiCall *call, GError **error)
{
    int64_t lifetime = OLD_LIFETIME;
    ForkSpec spec = {.count = 1,
                     .user_id = call->caller.user_id,
                     .lifetime = &lifetime,
                     .hook = {E2B_HOOK_FORK}};
    g_autoptr(E2bSandbox) parent = e2b_sandbox_of(call, error);
    if (!parent || !e2b_read_timeout(call, &lifetime, error) ||
        !json_read_int(call->body, "count", JSON_OPTIONAL, 1, FORKS_MAX, &spec.count, error) ||
        !guest_admit(parent->core, GUEST_USE_ACCESS, error))
        return false;
    g_autoptr(Operation) queued = lifecycle_fork(parent->core, &spec, error);
    g_autoptr(Operation) done = queued ? await_result(queued->id, error) : NULL;
    if (!done)
        return e2b_fail_if_full("sandboxes", error);
    const json_t *results = json_object_get(done->result, "results");
    json_t *items = json_array();
    for (size_t i = 0; i < json_array_size(results); i++)
        json_array_append_new(items, fork_result_to_json(call, json_array_get(results, i)));
    return api_respond(call, 201, items);
}

const Route e2b_create_routes[] = {
    {"POST", "/sandboxes", create_sandbox, ROLE_MEMBER, ROUTE_JSON},
    {"POST", "/v2/sandboxes", create_sandbox, ROLE_MEMBER, ROUTE_JSON},
    {"POST", "/sandboxes/{id}/fork", fork_sandbox, ROLE_MEMBER, ROUTE_OPTIONAL_JSON},
    {0},
};
