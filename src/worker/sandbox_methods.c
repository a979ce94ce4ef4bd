#include "rpc/egress_methods.h"
#include "rpc/worker_methods.h"
#include "worker/egress/gateway.h"
#include "worker/egress/sandbox_network.h"
#include "worker/housekeeping.h"
#include "worker/jail/network.h"
#include "worker/methods.h"
#include "worker/runtime/agent_link.h"
#include "worker/sandbox/create.h"
#include "worker/sandbox/lifecycle.h"
#include "worker/sandbox/registry.h"
#include "worker/sandbox/resize.h"
#include "worker/sandbox/save.h"
#include "worker/snapshot/provenance.h"

/* `id` is a member of `ret` that the method cannot do without. */
static bool decode(const RpcCall *rpc, SandboxCall *ret, const char *const *id, GError **error)
{
    return sandbox_call_decode(rpc->params, ret, error) &&
           (*id || fail(error, ERROR_INVALID, "the call lacks an id"));
}

static HeldSandbox *hold_sandbox(const RpcCall *rpc, SandboxCall *ret, GError **error)
{
    return decode(rpc, ret, &ret->sandbox_id, error) ? registry_hold(ret->sandbox_id, error) : NULL;
}

static json_t *handle_create(RpcCall *rpc, GError **error)
{
    SandboxCall call = {0};
    g_autoptr(HeldSandbox) sandbox =
        decode(rpc, &call, &call.sandbox_id, error) ? sandbox_create(&call, error) : NULL;
    return sandbox ? sandbox_status(sandbox) : NULL;
}

static json_t *handle_status(RpcCall *rpc, GError **error)
{
    g_autoptr(HeldSandbox) sandbox = hold_sandbox(rpc, &(SandboxCall){0}, error);
    if (!sandbox)
        return NULL;
    auto_json json_t *provenance = provenance_read(sandbox->folder);
    SandboxStatus status = sandbox_describe(sandbox);
    status.provenance = provenance;
    return codec_encode(&sandbox_status_codec, &status);
}

/* A method that answers with the status. `change` may use `sandbox`, `call` and `error`. */
#define DEFINE_CHANGE(name, change)                                                                \
    static json_t *name(RpcCall *rpc, GError **error)                                              \
    {                                                                                              \
        SandboxCall call;                                                                          \
        g_autoptr(HeldSandbox) sandbox = hold_sandbox(rpc, &call, error);                          \
        return sandbox && (change) ? sandbox_status(sandbox) : NULL;                               \
    }

DEFINE_CHANGE(handle_pause, sandbox_pause(sandbox, error))
DEFINE_CHANGE(handle_suspend, sandbox_suspend(sandbox, error))
DEFINE_CHANGE(handle_wake, sandbox_wake(sandbox, error))
DEFINE_CHANGE(handle_start, sandbox_start(sandbox, error))
DEFINE_CHANGE(handle_stop, sandbox_stop(sandbox, true, error))
DEFINE_CHANGE(handle_kill, sandbox_stop(sandbox, false, error))
DEFINE_CHANGE(handle_set_cpu, sandbox_set_cpu(sandbox, MAX(call.vcpu, 1), error))
DEFINE_CHANGE(handle_resize,
              sandbox_resize(sandbox,
                             (Shape){0, call.source.shape.memory_mib, call.source.shape.disk_mib},
                             error))

static json_t *handle_set_network(RpcCall *rpc, GError **error)
{
    SandboxCall call = {0};
    g_autoptr(HeldSandbox) sandbox = hold_sandbox(rpc, &call, error);
    if (!sandbox || !sandbox_network_set(sandbox, call.network, error))
        return NULL;
    registry_publish(sandbox);
    return json_object();
}

static json_t *handle_delete(RpcCall *rpc, GError **error)
{
    SandboxCall call = {0};
    if (!decode(rpc, &call, &call.sandbox_id, error))
        return NULL;
    g_autoptr(HeldSandbox) sandbox = registry_hold(call.sandbox_id, NULL);
    return !sandbox || sandbox_delete(sandbox, error) ? json_object() : NULL;
}

static json_t *end_vmm(const RpcCall *rpc, bool only_if_stuck, GError **error)
{
    SandboxCall call = {0};
    if (!decode(rpc, &call, &call.sandbox_id, error))
        return NULL;
    registry_kill_vmm(call.sandbox_id, only_if_stuck);
    return json_object();
}

static json_t *handle_end_vmm(RpcCall *rpc, GError **error)
{
    return end_vmm(rpc, false, error);
}

static json_t *handle_end_stuck_vmm(RpcCall *rpc, GError **error)
{
    return end_vmm(rpc, true, error);
}

static json_t *snapshot_status(const Snapshot *snapshot, json_t *provenance)
{
    const Manifest *manifest = &snapshot->manifest;
    SnapshotStatus status = {.snapshot_id = snapshot->id,
                             .sandbox_id = manifest->owner,
                             .has_memory = manifest->has_memory,
                             .size_bytes = manifest->size,
                             .shape = manifest->shape,
                             .provenance = provenance};
    return codec_encode(&snapshot_status_codec, &status);
}

static json_t *handle_checkpoint(RpcCall *rpc, GError **error)
{
    SandboxCall call = {0};
    g_autoptr(HeldSandbox) sandbox = decode(rpc, &call, &call.source.snapshot_id, error)
                                         ? registry_hold(call.sandbox_id, error)
                                         : NULL;
    g_autoptr(Snapshot) snapshot = sandbox ? sandbox_checkpoint(sandbox, &call, error) : NULL;
    return snapshot ? snapshot_status(snapshot, NULL) : NULL;
}

static Snapshot *open_snapshot(const RpcCall *rpc, SandboxCall *ret, GError **error)
{
    return decode(rpc, ret, &ret->source.snapshot_id, error)
               ? snapshot_open(ret->source.snapshot_id, error)
               : NULL;
}

static json_t *handle_rollback(RpcCall *rpc, GError **error)
{
    SandboxCall call = {0};
    g_autoptr(Snapshot) snapshot = open_snapshot(rpc, &call, error);
    g_autoptr(HeldSandbox) sandbox = snapshot ? registry_hold(call.sandbox_id, error) : NULL;
    return sandbox && sandbox_rollback(sandbox, snapshot, error) ? sandbox_status(sandbox) : NULL;
}

static json_t *handle_dial(RpcCall *rpc, GError **error)
{
    g_autoptr(HeldSandbox) sandbox = hold_sandbox(rpc, &(SandboxCall){0}, error);
    AgentDial dial;
    if (!sandbox ||
        !(sandbox->state == STATE_RUNNING || sandbox_refuse(sandbox, "reached", error)) ||
        !agent_dial_begin(sandbox->vm, &dial, error))
        return NULL;
    int64_t epoch = sandbox->epoch;
    /* A guest that does not answer must not keep the sandbox from being deleted. */
    g_clear_pointer(&sandbox, sandbox_release);
    rpc->result_fd = agent_dial_finish(&dial, error);
    return rpc->result_fd < 0 ? NULL : json_pack("{s:I}", "epoch", epoch);
}

static json_t *handle_stats(RpcCall *rpc, GError **error)
{
    g_autoptr(HeldSandbox) sandbox = hold_sandbox(rpc, &(SandboxCall){0}, error);
    if (!sandbox || !(sandbox->vm || sandbox_refuse(sandbox, "measured", error)))
        return NULL;
    json_t *stats = cgroup_stats(sandbox->vm->jail->name);
    network_add_stats(sandbox->vm->network_fd, stats);
    return stats;
}

static json_t *handle_network_stats(RpcCall *rpc, GError **error)
{
    g_autoptr(HeldSandbox) sandbox = hold_sandbox(rpc, &(SandboxCall){0}, error);
    return sandbox ? gateway_stats(sandbox->vm ? sandbox->vm->gateway : NULL, error) : NULL;
}

static json_t *handle_console(RpcCall *rpc, GError **error)
{
    g_autoptr(HeldSandbox) sandbox = hold_sandbox(rpc, &(SandboxCall){0}, error);
    if (!sandbox)
        return NULL;
    size_t size = 0;
    g_autofree char *console = vm_read_console(sandbox->folder, &size);
    g_autofree char *encoded = g_base64_encode((const guchar *)console, size);
    return json_pack("{s:s}", "data_base64", encoded);
}

static json_t *handle_snapshot_list(G_GNUC_UNUSED RpcCall *rpc, G_GNUC_UNUSED GError **error)
{
    json_t *list = json_array();
    g_auto(GStrv) ids = snapshots_retained();
    for (char **id = ids; *id; id++) {
        g_autoptr(Snapshot) snapshot = snapshot_reserve(*id);
        if (!snapshot->is_base)
            json_array_append_new(list, snapshot_status(snapshot, NULL));
    }
    return json_pack("{s:o}", "snapshots", list);
}

static json_t *handle_snapshot_status(RpcCall *rpc, GError **error)
{
    g_autoptr(Snapshot) snapshot = open_snapshot(rpc, &(SandboxCall){0}, error);
    if (!snapshot)
        return NULL;
    auto_json json_t *provenance = provenance_read(snapshot->folder);
    if (snapshot_is_retained(snapshot))
        return snapshot_status(snapshot, provenance);
    error_set(error, ERROR_NOT_FOUND, "snapshot %s has been deleted", snapshot->id);
    return NULL;
}

static json_t *handle_snapshot_delete(RpcCall *rpc, GError **error)
{
    SandboxCall call = {0};
    if (!decode(rpc, &call, &call.source.snapshot_id, error) ||
        !snapshot_release(call.source.snapshot_id, error))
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
    {WORKER_SANDBOX_RESIZE, handle_resize},
    {WORKER_SANDBOX_SET_NETWORK, handle_set_network},
    {WORKER_SANDBOX_NETWORK_STATS, handle_network_stats},
    {WORKER_SANDBOX_DIAL, handle_dial},
    {WORKER_SANDBOX_STATS, handle_stats},
    {WORKER_SANDBOX_CONSOLE, handle_console},
    {WORKER_SNAPSHOT_LIST, handle_snapshot_list},
    {WORKER_SNAPSHOT_STATUS, handle_snapshot_status},
    {WORKER_SNAPSHOT_DELETE, handle_snapshot_delete},
    {0},
};
