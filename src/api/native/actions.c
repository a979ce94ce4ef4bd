/* POST /v1/sandboxes/{sandbox_id}:<action>, and /v1/sandboxes:<action> for all with some labels. */
#include "api/native/operations.h"
#include "control/operation/lifecycle.h"
#include "model/selector.h"

#include <string.h>

static Operation *request_transition(const ApiCall *call, const Sandbox *sandbox, GError **error)
{
    return lifecycle_act(sandbox, verb_from_name(strchr(call->route->path, ':') + 1), error);
}

static bool transition(ApiCall *call, GError **error)
{
    return operations_accept(call, request_transition, error);
}

static Operation *request_checkpoint(const ApiCall *call, const Sandbox *sandbox, GError **error)
{
    const char *label = NULL;
    bool is_disk_only = false;
    return json_read_string(call->body, "label", JSON_OPTIONAL, &label, error) &&
                   json_read_bool(call->body, "disk_only", JSON_OPTIONAL, &is_disk_only, error)
               ? lifecycle_checkpoint(sandbox, label, is_disk_only, error)
               : NULL;
}

static bool checkpoint(ApiCall *call, GError **error)
{
    return operations_accept(call, request_checkpoint, error);
}

static Operation *request_rollback(const ApiCall *call, const Sandbox *sandbox, GError **error)
{
    const char *snapshot = NULL;
    bool restarts = false;
    if (!json_read_string(call->body, "snapshot_id", JSON_OPTIONAL, &snapshot, error))
        return NULL;
    if (snapshot && json_get_string(call->body, "snapshot_name") &&
        !fail_field(error, "snapshot_id", "give `snapshot_name` or `snapshot_id`, not both"))
        return NULL;
    return json_read_string(call->body, "snapshot_name", snapshot ? JSON_OPTIONAL : JSON_REQUIRED,
                            &snapshot, error) &&
                   json_read_bool(call->body, "auto_restart", JSON_OPTIONAL, &restarts, error)
               ? lifecycle_rollback(sandbox, snapshot, restarts, error)
               : NULL;
}

static bool roll_back(ApiCall *call, GError **error)
{
    return operations_accept(call, request_rollback, error);
}

static Operation *request_fork(const ApiCall *call, const Sandbox *sandbox, GError **error)
{
    ForkSpec spec = {.user_id = call->caller.user_id};
    if (!json_read_array(call->body, "names", JSON_OPTIONAL, &spec.names, error))
        return NULL;
    spec.count = MAX((int64_t)json_array_size(spec.names), 1);
    return json_read_int(call->body, "count", JSON_OPTIONAL, INT64_MIN, INT64_MAX, &spec.count,
                         error)
               ? lifecycle_fork(sandbox, &spec, error)
               : NULL;
}

static bool fork_sandbox(ApiCall *call, GError **error)
{
    return operations_accept(call, request_fork, error);
}

static Operation *request_commit(const ApiCall *call, const Sandbox *sandbox, GError **error)
{
    CommitSpec spec = {0};
    return json_read_string(call->body, "template", JSON_REQUIRED, &spec.template, error) &&
                   json_read_bool(call->body, "memory", JSON_OPTIONAL, &spec.has_memory, error) &&
                   json_read_bool(call->body, "keep_env", JSON_OPTIONAL, &spec.keeps_env, error)
               ? lifecycle_commit(sandbox, &spec, error)
               : NULL;
}

static bool commit(ApiCall *call, GError **error)
{
    return operations_accept(call, request_commit, error);
}

static bool transition_selected(ApiCall *call, GError **error)
{
    json_t *selector = NULL;
    return json_read_object(call->body, "labels", JSON_REQUIRED, &selector, error) &&
           selector_check(selector, error) &&
           operations_accept_each(call, selector, request_transition, error);
}

static bool refuse_action(ApiCall *call, GError **error)
{
    const char *action = api_parameter(call, "action");
    if (g_str_equal(action, "enable_snapshots") || g_str_equal(action, "disable_snapshots"))
        return fail(error, ERROR_INVALID, "rolling snapshots are not supported; use :checkpoint");
    return fail(error, ERROR_INVALID, "unknown action `%.64s`", action);
}

#define SANDBOX "/v1/sandboxes/{sandbox_id}"

const Route action_routes[] = {
    {"POST", SANDBOX ":pause", transition, ROLE_MEMBER, ROUTE_KEYED},
    {"POST", SANDBOX ":suspend", transition, ROLE_MEMBER, ROUTE_KEYED},
    {"POST", SANDBOX ":wake", transition, ROLE_MEMBER, ROUTE_KEYED},
    {"POST", SANDBOX ":resume", transition, ROLE_MEMBER, ROUTE_KEYED},
    {"POST", SANDBOX ":restore", transition, ROLE_MEMBER, ROUTE_KEYED},
    {"POST", SANDBOX ":start", transition, ROLE_MEMBER, ROUTE_KEYED},
    {"POST", SANDBOX ":stop", transition, ROLE_MEMBER, ROUTE_KEYED},
    {"POST", SANDBOX ":kill", transition, ROLE_MEMBER, ROUTE_KEYED},
    {"POST", SANDBOX ":checkpoint", checkpoint, ROLE_MEMBER, ROUTE_KEYED | ROUTE_OPTIONAL_JSON},
    {"POST", SANDBOX ":rollback", roll_back, ROLE_MEMBER, ROUTE_KEYED | ROUTE_JSON},
    {"POST", SANDBOX ":fork", fork_sandbox, ROLE_MEMBER, ROUTE_KEYED | ROUTE_OPTIONAL_JSON},
    {"POST", SANDBOX ":commit", commit, ROLE_MEMBER, ROUTE_KEYED | ROUTE_JSON},
    {"POST", "/v1/sandboxes:delete", transition_selected, ROLE_MEMBER, ROUTE_KEYED | ROUTE_JSON},
    {"POST", "/v1/sandboxes:pause", transition_selected, ROLE_MEMBER, ROUTE_KEYED | ROUTE_JSON},
    {"POST", "/v1/sandboxes:suspend", transition_selected, ROLE_MEMBER, ROUTE_KEYED | ROUTE_JSON},
    {"POST", "/v1/sandboxes:wake", transition_selected, ROLE_MEMBER, ROUTE_KEYED | ROUTE_JSON},
    {"POST", "/v1/sandboxes:start", transition_selected, ROLE_MEMBER, ROUTE_KEYED | ROUTE_JSON},
    {"POST", "/v1/sandboxes:stop", transition_selected, ROLE_MEMBER, ROUTE_KEYED | ROUTE_JSON},
    {"POST", "/v1/sandboxes:kill", transition_selected, ROLE_MEMBER, ROUTE_KEYED | ROUTE_JSON},
    {"POST", SANDBOX ":{action}", refuse_action, ROLE_VIEWER},
    {0},
};
