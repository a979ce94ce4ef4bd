#include "base/id.h"
#include "rpc/worker_methods.h"
#include "worker/housekeeping.h"
#include "worker/jail/network.h"
#include "worker/methods.h"
#include "worker/runtime/agent_link.h"
#include "worker/sandbox/create.h"
#include "worker/sandbox/lifecycle.h"
#include "worker/sandbox/registry.h"
#include "worker/sandbox/save.h"
#include "worker/snapshot/provenance.h"

static const char *read_sandbox_id(const RpcCall *call, GError **error)
{
    const char *id = json_get_string(call->params, "sandbox_id");
    if (id_is_valid(id, SANDBOX_PREFIX))
        return id;
    error_set(error, ERROR_INVALID, "`sandbox_id` is malformed");
    return NULL;
}

static const char *read_snapshot_id(const RpcCall *call, GError **error)
{
    const char *id = json_get_string(call->params, "snapshot_id");
    return snapshot_check_id(id, error) ? id : NULL;
}

HeldSandbox *method_hold_sandbox(const RpcCall *call, GError **error)
{
    const char *id = read_sandbox_id(call, error);
    return id ? registry_hold(id, error) : NULL;
}

static json_t *handle_create(RpcCall *call, GError **error)
{
    const char *id = read_sandbox_id(call, error);
    g_autoptr(HeldSandbox) sandbox = id ? sandbox_create(id, call->params, error) : NULL;
    return sandbox ? sandbox_status(sandbox) : NULL;
}

static json_t *handle_status(RpcCall *call, GError **error)
{
    g_autoptr(HeldSandbox) sandbox = method_hold_sandbox(call, error);
    if (!sandbox)
        return NULL;
    json_t *status = sandbox_status(sandbox);
    json_object_set_new(status, "provenance", provenance_read(sandbox->folder));
    return status;
}

static json_t *change(RpcCall *call, bool (*apply)(HeldSandbox *, GError **), GError **error)
{
    g_autoptr(HeldSandbox) sandbox = method_hold_sandbox(call, error);
    return sandbox && apply(sandbox, error) ? sandbox_status(sandbox) : NULL;
}

static bool stop_gracefully(HeldSandbox *sandbox, GError **error)
{
    return sandbox_stop(sandbox, true, error);
}

static bool stop_at_once(HeldSandbox *sandbox, GError **error)
{
    return sandbox_stop(sandbox, false, error);
}

#define DEFINE_CHANGE(name, apply)                                                                 \
    static json_t *name(RpcCall *call, GError **error)                                             \
    {                                                                                              \
        return change(call, apply, error);                                                         \
    }
DEFINE_CHANGE(handle_pause, sandbox_pause)
DEFINE_CHANGE(handle_suspend, sandbox_suspend)
DEFINE_CHANGE(handle_wake, sandbox_wake)
DEFINE_CHANGE(handle_start, sandbox_start)
DEFINE_CHANGE(handle_stop, stop_gracefully)
DEFINE_CHANGE(handle_kill, stop_at_once)

static json_t *handle_delete(RpcCall *call, GError **error)
{
    const char *id = read_sandbox_id(call, error);
    g_autoptr(HeldSandbox) sandbox = id ? registry_hold(id, NULL) : NULL;
    return id && (!sandbox || sandbox_delete(sandbox, error)) ? json_object() : NULL;
}

static json_t *handle_end_vmm(RpcCall *call, GError **error)
{
    const char *id = read_sandbox_id(call, error);
    if (!id)
        return NULL;
    registry_kill_vmm(id);
    return json_object();
}

static json_t *handle_end_stuck_vmm(RpcCall *call, GError **error)
{
    const char *id = read_sandbox_id(call, error);
    if (!id)
        return NULL;
    registry_kill_stuck_vmm(id);
    return json_object();
}

static json_t *describe_snapshot(const Snapshot *snapshot)
{
    const Manifest *manifest = &snapshot->manifest;
    return json_pack("{s:s, s:b, s:I, s:o, s:s}", "snapshot_id", snapshot->id, "has_memory",
                     manifest->has_memory, "size_bytes", manifest->size, "shape",
                     shape_to_json(manifest->shape), "image", manifest->image);
}

static json_t *handle_checkpoint(RpcCall *call, GError **error)
{
    const char *id = read_snapshot_id(call, error);
    g_autoptr(HeldSandbox) sandbox = id ? method_hold_sandbox(call, error) : NULL;
    g_autoptr(Snapshot) snapshot =
        sandbox ? sandbox_checkpoint(sandbox, id, json_get_bool(call->params, "disk_only"),
                                     json_object_get(call->params, "provenance"), error)
                : NULL;
    if (!snapshot)
        return NULL;
    json_t *result = describe_snapshot(snapshot);
    json_object_set_new(result, "phases", json_deep_copy(sandbox->phases));
    return result;
}

static json_t *handle_rollback(RpcCall *call, GError **error)
{
    const char *id = read_snapshot_id(call, error);
    g_autoptr(Snapshot) snapshot = id ? snapshot_open(id, error) : NULL;
    g_autoptr(HeldSandbox) sandbox = snapshot ? method_hold_sandbox(call, error) : NULL;
    return sandbox && sandbox_rollback(sandbox, snapshot, error) ? sandbox_status(sandbox) : NULL;
}

static json_t *handle_set_cpu(RpcCall *call, GError **error)
{
    int64_t vcpu = 0;
    if (!json_read_int(call->params, "vcpu", JSON_REQUIRED, 1, 32, &vcpu, error))
        return NULL;
    g_autoptr(HeldSandbox) sandbox = method_hold_sandbox(call, error);
    return sandbox && sandbox_set_cpu(sandbox, vcpu, error) ? sandbox_status(sandbox) : NULL;
}

static json_t *handle_dial(RpcCall *call, GError **error)
{
    g_autoptr(HeldSandbox) sandbox = method_hold_sandbox(call, error);
    AgentDial dial;
    if (!sandbox ||
        !(sandbox->state == SANDBOX_RUNNING || sandbox_refuse(sandbox, "reached", error)) ||
        !agent_dial_begin(sandbox->vm, &dial, error))
        return NULL;
    int64_t epoch = sandbox->epoch;
    /* A guest that does not answer must not keep the sandbox from being deleted. */
    g_clear_pointer(&sandbox, sandbox_release);
    call->result_fd = agent_dial_finish(&dial, error);
    return call->result_fd < 0 ? NULL : json_pack("{s:I}", "epoch", epoch);
}

static json_t *handle_stats(RpcCall *call, GError **error)
{
    g_autoptr(HeldSandbox) sandbox = method_hold_sandbox(call, error);
    if (!sandbox || !(sandbox->vm || sandbox_refuse(sandbox, "measured", error)))
        return NULL;
    json_t *stats = cgroup_stats(sandbox->vm->jail->name);
    network_add_stats(sandbox->vm->network_fd, stats);
    return stats;
}

static json_t *handle_console(RpcCall *call, GError **error)
{
    g_autoptr(HeldSandbox) sandbox = method_hold_sandbox(call, error);
    if (!sandbox)
        return NULL;
    size_t size = 0;
    g_autofree char *console = vm_read_console(sandbox->folder, &size);
    g_autofree char *encoded = g_base64_encode((const guchar *)console, size);
    return json_pack("{s:s}", "data_base64", encoded);
}

static json_t *handle_snapshot_list(G_GNUC_UNUSED RpcCall *call, G_GNUC_UNUSED GError **error)
{
    json_t *list = json_array();
    g_auto(GStrv) ids = snapshots_retained();
    for (char **id = ids; *id; id++) {
        g_autoptr(Snapshot) snapshot = snapshot_check_id(*id, NULL) ? snapshot_reserve(*id) : NULL;
        if (snapshot)
            json_array_append_new(list, describe_snapshot(snapshot));
    }
    return json_pack("{s:o}", "snapshots", list);
}

static json_t *handle_snapshot_status(RpcCall *call, GError **error)
{
    const char *id = read_snapshot_id(call, error);
    g_autoptr(Snapshot) snapshot = id ? snapshot_open(id, error) : NULL;
    if (!snapshot || !(snapshot_is_retained(snapshot) ||
                       fail(error, ERROR_NOT_FOUND, "snapshot %s has been deleted", id)))
        return NULL;
    json_t *result = describe_snapshot(snapshot);
    json_object_set_new(result, "provenance", provenance_read(snapshot->folder));
    return result;
}

static json_t *handle_snapshot_delete(RpcCall *call, GError **error)
{
    const char *id = read_snapshot_id(call, error);
    if (!id || !snapshot_release(id, error))
        return NULL;
    housekeeping_kick();
    return json_object();
}

const RpcMethod sandbox_methods[] = {
    {WORKER_SANDBOX_CREATE, handle_create},
    {WORKER_SANDBOX_STATUS, handle_status},
    {WORKER_SANDBOX_PAUSE, handle_pause},
    {WORKER_SANDBOX_SUSPEND, handle_suspend},
    {WORKER_SANDBOX_WAKE, handle_wake},
    {WORKER_SANDBOX_STOP, handle_stop},
    {WORKER_SANDBOX_KILL, handle_kill},
    {WORKER_SANDBOX_START, handle_start},
    {WORKER_SANDBOX_DELETE, handle_delete},
    {WORKER_SANDBOX_END_VMM, handle_end_vmm},
    {WORKER_SANDBOX_END_STUCK_VMM, handle_end_stuck_vmm},
    {WORKER_SANDBOX_CHECKPOINT, handle_checkpoint},
    {WORKER_SANDBOX_ROLLBACK, handle_rollback},
    {WORKER_SANDBOX_SET_CPU, handle_set_cpu},
    {WORKER_SANDBOX_DIAL, handle_dial},
    {WORKER_SANDBOX_STATS, handle_stats},
    {WORKER_SANDBOX_CONSOLE, handle_console},
    {WORKER_SNAPSHOT_LIST, handle_snapshot_list},
    {WORKER_SNAPSHOT_STATUS, handle_snapshot_status},
    {WORKER_SNAPSHOT_DELETE, handle_snapshot_delete},
    {0},
};
