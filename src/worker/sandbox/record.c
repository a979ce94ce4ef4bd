#include "worker/sandbox/record.h"

#include "base/crash_point.h"
#include "base/id.h"
#include "worker/runtime/hardware.h"
#include "worker/sandbox/registry.h"
#include "worker/state_dir.h"

/* 2 adds the ceiling. */
#define FORMAT 2
#define RECORD "record.json"

bool record_commit(HeldSandbox *sandbox, SandboxState state, Snapshot *snapshot, GError **error)
{
    const Vm *vm = state_has_vmm(state) ? sandbox->vm : NULL;
    g_autofree char *token = vm ? hex_encode(vm->token, sizeof vm->token) : NULL;
    const char *stop_reason = state == STATE_STOPPED ? sandbox->stop_reason : NULL;
    auto_json json_t *record = json_pack(
        "{s:i, s:s, s:s*, s:I, s:o, s:o, s:I, s:s, s:s*, s:b, s:s*, s:s*, s:o*}", "format", FORMAT,
        "state", state_name(state), "stop_reason", stop_reason, "epoch", sandbox->epoch, "machine",
        machine_to_json(&sandbox->machine), "shape", shape_to_json(sandbox->shape), "cpu_quota",
        sandbox->cpu_quota, "image", sandbox->image, "snapshot", snapshot ? snapshot->id : NULL,
        "needs_all_pages", sandbox->needs_all_pages, "vm", vm ? vm->jail->name : NULL, "token",
        token, "ceiling", vm && vm->is_resizable ? shape_to_json(vm->ceiling) : NULL);
    g_autofree char *path = path_join(sandbox->folder, RECORD);
    crash_point("record-pending");
    if (!file_replace_json(path, record, error))
        return false;
    crash_point("record-committed");
    sandbox->state = state;
    sandbox->stop_reason = stop_reason;
    sandbox_set_snapshot(sandbox, snapshot);
    sandbox_end_phase(sandbox, "record");
    registry_publish(sandbox);
    return true;
}

bool record_commit_shape(HeldSandbox *sandbox, SandboxState state, Snapshot *snapshot, Shape shape,
                         GError **error)
{
    Shape earlier_shape = sandbox->shape;
    int64_t earlier_quota = sandbox->cpu_quota;
    sandbox->shape = shape;
    if (shape.vcpu != earlier_shape.vcpu)
        sandbox->cpu_quota = shape.vcpu;
    if (record_commit(sandbox, state, snapshot, error))
        return true;
    sandbox->shape = earlier_shape;
    sandbox->cpu_quota = earlier_quota;
    return false;
}

bool record_exists(const LocalSandbox *sandbox)
{
    g_autofree char *path = path_join(sandbox->folder, RECORD);
    return file_exists(path) || errno != ENOENT;
}

static bool read_state(const char *name, SandboxState *ret, GError **error)
{
    *ret = state_from_name(name);
    return (*ret >= STATE_RUNNING && *ret <= STATE_STOPPED) ||
           fail(error, ERROR_INVALID, "its state is unknown");
}

static bool adopt_vm(HeldSandbox *sandbox, const json_t *record, GError **error)
{
    const char *name = NULL;
    uint8_t token[LINK_TOKEN_SIZE];
    if (!json_read_string(record, "vm", JSON_REQUIRED, &name, error))
        return false;
    if (!hex_decode(json_get_string(record, "token"), token, sizeof token))
        return fail(error, ERROR_INVALID, "its token is malformed");
    Shape ceiling;
    if (!hardware_read_ceiling(record, sandbox->shape, &ceiling, error))
        return false;
    sandbox->vm = vm_adopt(name, &sandbox->machine, &ceiling, NULL);
    if (sandbox->vm) {
        memcpy(sandbox->vm->token, token, sizeof token);
        sandbox->vm->is_resizable = json_object_get(record, "ceiling") != NULL;
    }
    return true;
}

bool record_load(HeldSandbox *sandbox, GError **error)
{
    g_autofree char *path = path_join(sandbox->folder, RECORD);
    auto_json json_t *record = state_read_document(path, FORMAT, error);
    const char *image = NULL;
    if (!record || !read_state(json_get_string(record, "state"), &sandbox->state, error) ||
        !machine_read(json_object_get(record, "machine"), &sandbox->machine, error) ||
        !shape_update(json_object_get(record, "shape"), &sandbox->shape, error) ||
        !json_read_string(record, "image", JSON_REQUIRED, &image, error))
        return false;
    g_strlcpy(sandbox->image, image, sizeof sandbox->image);
    sandbox->stop_reason = g_intern_string(json_get_string(record, "stop_reason"));
    sandbox->epoch = json_get_int(record, "epoch");
    sandbox->cpu_quota = json_get_int(record, "cpu_quota");
    sandbox->needs_all_pages = json_get_bool(record, "needs_all_pages");

    const char *snapshot_id = json_get_string(record, "snapshot");
    if (snapshot_id)
        sandbox->snapshot = snapshot_reserve(snapshot_id);
    return !state_has_vmm(sandbox->state) || adopt_vm(sandbox, record, error);
}
