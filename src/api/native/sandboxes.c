#include "api/native/sandboxes.h"

#include "api/native/etag.h"
#include "api/native/operations.h"
#include "api/page.h"
#include "control/egress/network.h"
#include "control/idle/idle.h"
#include "control/operation/lifecycle.h"
#include "model/duration.h"
#include "model/mount.h"
#include "model/selector.h"

#include <string.h>

#define FILTER_BATCH 200

/* What a create takes, and a PATCH cannot change. */
static const char *const refused_fields[] = {"volume_mounts", NULL};

json_t *resources_to_json(Shape shape)
{
    json_t *json = json_pack("{s:n, s:n, s:n}", "vcpu", "memory_mib", "disk_mib");
    json_object_update_new(json, shape_to_json(shape));
    return json;
}

static json_t *conditions_to_json(const Sandbox *sandbox)
{
    const char *state = state_name(sandbox->state);
    bool is_placed = sandbox->settled < STATE_FAILED;
    return json_pack("[{s:s, s:s, s:s, s:s+}, {s:s, s:s, s:s, s:s}]", "condition_type", "ready",
                     "status", sandbox->state == STATE_RUNNING ? "true" : "false", "reason", state,
                     "message", "the sandbox is ", state, "condition_type", "network_ready",
                     "status", is_placed ? "true" : "unknown", "reason",
                     is_placed ? "placed" : "not_placed", "message",
                     is_placed ? "the sandbox is on a node" : "the sandbox is on no node");
}

static json_t *idle_fields(const Sandbox *sandbox)
{
    IdlePolicy policy = sandbox->idle_policy;
    IdleStep next = idle_next_step(sandbox);
    bool is_simple = idle_policy_is_simple(&policy);
    g_autofree char *timeout = is_simple ? duration_format(policy.stages[0].after) : NULL;
    bool has_expiry = next.target != STATE_NONE;
    return json_pack("{s:o, s:s?, s:s?, s:o}", "expires_at", api_time(has_expiry ? next.time : 0),
                     "idle_timeout", timeout, "idle_action",
                     is_simple ? idle_action_name(policy.stages[0].target) : NULL, "auto_lifecycle",
                     idle_policy_to_json(&policy));
}

static json_t *mounts_to_json(const json_t *mounts)
{
    json_t *items = json_array();
    for (size_t i = 0; i < json_array_size(mounts); i++) {
        VolumeMount mount = volume_mount_at(mounts, i);
        json_array_append_new(items, json_pack("{s:s, s:s, s:s?, s:b}", "volume", mount.volume,
                                               "path", mount.path, "subpath", mount.subpath,
                                               "read_only", mount.is_read_only));
    }
    return items;
}

json_t *sandbox_to_json(const Sandbox *sandbox)
{
    json_t *json = json_pack(
        "{s:s, s:s?, s:s, s:s?, s:s?, s:o, s:s?, s:s?, s:s?, s:s?, s:s?, s:o, s:o, s:O, s:o, s:o}",
        "id", sandbox->id, "name", sandbox->spec.name, "state", state_name(sandbox->state),
        "state_reason", sandbox->state == sandbox->settled ? sandbox->reason : NULL, "failure_code",
        sandbox->state == STATE_FAILED ? "runtime_failure" : NULL, "conditions",
        conditions_to_json(sandbox), "template", sandbox->spec.template, "template_digest",
        sandbox->template_digest, "parent_id", sandbox->parent_id, "runtime", sandbox->runtime,
        "accelerator", sandbox->accelerator, "resources",
        resources_to_json(sandbox->spec.resources), "shape", resources_to_json(sandbox->shape),
        "metadata", sandbox->spec.metadata, "created_at", api_time(sandbox->created_at),
        "updated_at", api_time(sandbox->updated_at));
    json_object_set_new(json, "workdir", json_text(sandbox->workdir));
    json_object_set_new(json, "source_snapshot_id", json_text(sandbox->source_snapshot_id));
    json_object_set_new(json, "volume_mounts", mounts_to_json(sandbox->spec.volume_mounts));
    g_autofree char *ttl = sandbox->spec.ttl ? duration_format(sandbox->spec.ttl) : NULL;
    json_object_set_new(json, "ttl", json_text(ttl));
    json_object_set_new(json, "delete_at", api_time(ttl ? idle_end_of_life(sandbox) : 0));
    json_object_update_new(json, idle_fields(sandbox));
    return json;
}

static bool parse_idle_policy(const json_t *json, IdlePolicy *ret, GError **error)
{
    return idle_policy_parse(json, ret, error) || fail_prefix(error, "`auto_lifecycle`");
}

static Operation *request_create(const ApiCall *call, G_GNUC_UNUSED const Sandbox *none,
                                 GError **error)
{
    SandboxSpec spec = {0};
    IdlePolicy idle_policy;
    return sandbox_spec_read(call->body, &spec, &idle_policy, error)
               ? lifecycle_create(&call->caller, &spec, NULL, error)
               : NULL;
}

static bool create_sandbox(ApiCall *call, GError **error)
{
    return operations_accept(call, request_create, error);
}

/* How a PATCH changes a policy: it sets `policy`, or inherits the template's, or neither. */
typedef struct {
    json_t *policy;
    bool inherits;
} PolicyChange;

static bool read_policy_change(const json_t *body, const char *key, PolicyChange *ret,
                               GError **error)
{
    json_t *change = NULL;
    if (!json_read_object(body, key, JSON_OPTIONAL, &change, error))
        return false;
    const char *mode = json_get_string(change, "mode");
    ret->inherits = g_strcmp0(mode, "inherit_template_default") == 0;
    if (!change)
        return true;
    if (ret->inherits)
        return api_refuse_fields(change, (const char *const[]){"policy", NULL}, error) ||
               fail_prefix(error, "`%s` with `inherit_template_default`", key);
    if (g_strcmp0(mode, "set") != 0)
        return fail(error, ERROR_SHAPE, "`%s.mode` must be `set` or `inherit_template_default`",
                    key);
    return json_read_object(change, "policy", JSON_REQUIRED, &ret->policy, error) ||
           fail_prefix(error, "`%s`", key);
}

/* *ret stays NULL if the request leaves the policy alone. */
static bool read_network_change(const ApiCall *call, const Sandbox *sandbox, json_t **ret,
                                const char **ret_user_id, GError **error)
{
    PolicyChange change = {0};
    if (!read_policy_change(call->body, "network_policy", &change, error))
        return false;
    if (!change.policy && !change.inherits)
        return true;
    *ret_user_id = change.inherits ? NULL : call->caller.user_id;
    *ret = network_admit(change.inherits ? sandbox->template_network_policy : change.policy, error);
    return *ret && network_check_change(&call->caller, sandbox, *ret, error);
}

static Operation *request_update(const ApiCall *call, const Sandbox *sandbox, GError **error)
{
    const json_t *body = call->body;
    SandboxChange change = {0};
    PolicyChange idle = {0};
    auto_json json_t *network_policy = NULL;
    IdlePolicy idle_policy = lifecycle_inherited_idle_policy(sandbox);
    if (!api_refuse_fields(body, refused_fields, error) ||
        !json_read_object(body, "metadata", JSON_OPTIONAL, &change.metadata, error) ||
        !shape_read(body, &change.resources, error) ||
        !read_network_change(call, sandbox, &network_policy, &change.user_id, error) ||
        !read_policy_change(body, "auto_lifecycle", &idle, error) ||
        (idle.policy && !parse_idle_policy(idle.policy, &idle_policy, error)) ||
        !etag_check_if_match(call, sandbox, error))
        return NULL;
    change.idle_policy = idle.policy || idle.inherits ? &idle_policy : NULL;
    change.network_policy = network_policy;
    return lifecycle_update(sandbox, &change, error);
}

static bool update_sandbox(ApiCall *call, GError **error)
{
    return operations_accept(call, request_update, error);
}

static Operation *request_delete(G_GNUC_UNUSED const ApiCall *call, const Sandbox *sandbox,
                                 GError **error)
{
    return lifecycle_act(sandbox, VERB_DELETE, error);
}

static bool delete_sandbox(ApiCall *call, GError **error)
{
    return operations_accept(call, request_delete, error);
}

static bool get_sandbox(ApiCall *call, GError **error)
{
    g_autoptr(Sandbox) sandbox = api_sandbox(call, error);
    if (!sandbox)
        return false;
    g_autofree char *etag = etag_of_settings(sandbox);
    http_header_set(call->http->response, "ETag", etag);
    /* The tag does not cover the state, so no cache may rely on it. */
    http_header_set(call->http->response, "Cache-Control", "no-store");
    return api_respond(call, 200, sandbox_to_json(sandbox));
}

/* A bit for each state that `?state=` names; without it, for every state. */
static bool read_states(const ApiCall *call, unsigned *ret, GError **error)
{
    g_autofree char *text = NULL;
    if (!http_request_query(call->http->request, "state", &text, error))
        return false;
    *ret = text ? 0 : ~0U;
    g_auto(GStrv) names = g_strsplit(text ?: "", ",", -1);
    for (char **name = names; *name; name++)
        *ret |= 1U << state_from_name(*name);
    return !text || (*ret && !(*ret & 1U << STATE_NONE)) ||
           fail_field(error, "state", "`state` must be states, such as `paused,suspended`");
}

static bool list_sandboxes(ApiCall *call, GError **error)
{
    g_auto(Page) page = {0};
    unsigned states = 0;
    g_autofree char *labels = NULL;
    g_autofree char *name = NULL;
    if (!page_read(call, "sandboxes", &page, error) || !read_states(call, &states, error) ||
        !http_request_query(call->http->request, "label", &labels, error) ||
        !http_request_query(call->http->request, "name", &name, error))
        return false;
    auto_json json_t *selector = NULL;
    if (labels && !(selector = selector_parse(labels, error)))
        return false;
    size_t wanted = (size_t)page.limit + 1;
    size_t batch = states == ~0U && !selector ? wanted : MAX(wanted, FILTER_BATCH);
    auto_json json_t *items = json_array();
    for (bool has_more = true; has_more && json_array_size(items) < wanted;) {
        g_autoptr(GPtrArray) sandboxes = sandbox_search(
            &call->caller, (SandboxSearch){name, selector}, page.position, (int64_t)batch, error);
        if (!sandboxes)
            return false;
        has_more = sandboxes->len == batch;
        for (guint i = 0; i < sandboxes->len && json_array_size(items) < wanted; i++) {
            const Sandbox *sandbox = sandboxes->pdata[i];
            if ((states & 1U << sandbox->state) &&
                (!selector || selector_matches(selector, sandbox->spec.metadata)))
                json_array_append_new(items, sandbox_to_json(sandbox));
            g_free(page.position);
            page.position = g_strdup(sandbox->id);
        }
    }
    return page_respond(call, &page, g_steal_pointer(&items), "id");
}

static json_t *set_timeout_once(void *data, GError **error)
{
    const ApiCall *call = data;
    int64_t timeout = 0;
    g_autoptr(Sandbox) before = api_sandbox(call, error);
    if (!before || !idle_timeout_read(call->body, "timeout", JSON_REQUIRED, &timeout, error))
        return NULL;
    g_autoptr(Sandbox) after = idle_set_timeout(before->id, timeout, error);
    if (!after)
        return NULL;
    auto_json json_t *idle = idle_fields(after);
    return json_pack("{s:s, s:O, s:O}", "sandbox_id", after->id, "idle_timeout",
                     json_object_get(idle, "idle_timeout"), "expires_at",
                     json_object_get(idle, "expires_at"));
}

static bool set_timeout(ApiCall *call, GError **error)
{
    return api_respond(call, 200,
                       api_idempotent(call, STORE_DURABLE, set_timeout_once, call, NULL, error));
}

const Route sandbox_routes[] = {
    {"POST", "/v1/sandboxes", create_sandbox, ROLE_MEMBER, ROUTE_JSON | ROUTE_KEYED},
    {"GET", "/v1/sandboxes", list_sandboxes, ROLE_VIEWER},
    {"GET", "/v1/sandboxes/{sandbox_id}", get_sandbox, ROLE_VIEWER},
    {"PATCH", "/v1/sandboxes/{sandbox_id}", update_sandbox, ROLE_MEMBER, ROUTE_JSON | ROUTE_KEYED},
    {"DELETE", "/v1/sandboxes/{sandbox_id}", delete_sandbox, ROLE_MEMBER, ROUTE_KEYED},
    {"POST", "/v1/sandboxes/{sandbox_id}:set_timeout", set_timeout, ROLE_MEMBER,
     ROUTE_JSON | ROUTE_KEYED},
    {0},
};
