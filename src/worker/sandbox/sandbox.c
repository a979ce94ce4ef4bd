#include "worker/sandbox/sandbox.h"

#include "base/file.h"
#include "worker/sandbox/capacity.h"
#include "worker/state_dir.h"

#include <sys/stat.h>
#include <unistd.h>

HeldSandbox *sandbox_new(const char *id)
{
    LocalSandbox *sandbox = g_atomic_rc_box_new0(LocalSandbox);
    g_mutex_init(&sandbox->lock);
    sandbox->state = STATE_STOPPED;
    sandbox->phases = json_object();
    sandbox_set_id(sandbox, id);
    return sandbox_hold(sandbox);
}

LocalSandbox *sandbox_ref(LocalSandbox *sandbox)
{
    return g_atomic_rc_box_acquire(sandbox);
}

static void sandbox_done(void *data)
{
    LocalSandbox *sandbox = data;
    sandbox_drop_vm(sandbox);
    snapshot_unref(sandbox->snapshot);
    json_decref(sandbox->phases);
    json_decref(sandbox->mounts);
    g_free(sandbox->default_user);
    json_decref(sandbox->network.policy);
    g_free(sandbox->id);
    g_free(sandbox->folder);
    g_mutex_clear(&sandbox->lock);
}

void sandbox_unref(LocalSandbox *sandbox)
{
    g_atomic_rc_box_release_full(sandbox, sandbox_done);
}

void sandbox_await_greeting(HeldSandbox *sandbox)
{
    if (sandbox->greeting && !errand_finish(g_steal_pointer(&sandbox->greeting), NULL))
        jail_kill(sandbox->vm->jail);
}

HeldSandbox *sandbox_hold(LocalSandbox *sandbox)
{
    g_mutex_lock(&sandbox->lock);
    sandbox->holder = gettid();
    sandbox_await_greeting(sandbox);
    json_object_clear(sandbox->phases);
    sandbox->phase_start = g_get_monotonic_time();
    return sandbox;
}

void sandbox_release(HeldSandbox *sandbox)
{
    sandbox->holder = 0;
    g_mutex_unlock(&sandbox->lock);
    sandbox_unref(sandbox);
}

void sandbox_set_id(HeldSandbox *sandbox, const char *id)
{
    g_free(sandbox->id);
    g_free(sandbox->folder);
    sandbox->id = g_strdup(id);
    sandbox->folder = pool_path("sandboxes", id);
}

/* The cgroup bounds only what is resident. Blocks that a resize has taken offline stay in the file,
 * and root in the guest can bring any block online and fill it from one wake to the next. */
static int64_t excess_memory_mib(const LocalSandbox *sandbox)
{
    const Snapshot *snapshot = sandbox->snapshot;
    if (!snapshot || snapshot->is_base || !snapshot->manifest.has_memory)
        return 0;
    g_autofree char *path = path_join(snapshot->folder, "memory");
    struct stat status = {0};
    stat(path, &status);
    int64_t excess = status.st_blocks * S_BLKSIZE / MIB(1) - sandbox->shape.memory_mib;
    /* A shape is rounded up to whole blocks. */
    return excess < LINK_MEMORY_BLOCK_MIB ? 0 : excess;
}

SandboxStatus sandbox_describe(const LocalSandbox *sandbox)
{
    return (SandboxStatus){
        .sandbox_id = sandbox->id,
        .state = sandbox->state,
        .reason =
            sandbox->state == STATE_SUSPENDED ? sandbox->suspend_reason : sandbox->stop_reason,
        .epoch = sandbox->epoch,
        .shape = sandbox->shape,
        .image = sandbox->image,
        .runtime = sandbox->machine.runtime->name,
        .accelerator = machine_accelerator(&sandbox->machine),
        .network_revision = sandbox->network.revision,
        .trusting_epoch = sandbox->trusting_epoch,
        .excess_memory_mib = excess_memory_mib(sandbox),
    };
}

json_t *sandbox_status(const LocalSandbox *sandbox)
{
    auto_json json_t *phases = json_deep_copy(sandbox->phases);
    SandboxStatus status = sandbox_describe(sandbox);
    status.phases = phases;
    return codec_encode(&sandbox_status_codec, &status);
}

void sandbox_end_phase(HeldSandbox *sandbox, const char *name)
{
    int64_t now = g_get_monotonic_time();
    json_object_set_new(
        sandbox->phases, name,
        json_integer(json_get_int(sandbox->phases, name) + now - sandbox->phase_start));
    sandbox->phase_start = now;
}

void sandbox_set_snapshot(HeldSandbox *sandbox, Snapshot *snapshot)
{
    g_autoptr(Snapshot) old = sandbox->snapshot;
    sandbox->snapshot = snapshot ? snapshot_ref(snapshot) : NULL;
}

void sandbox_drop_vm(HeldSandbox *sandbox)
{
    if (sandbox->vm) {
        g_autofree char *diff = path_join(sandbox->folder, "diff");
        unlink(diff);
    }
    g_clear_pointer(&sandbox->vm, vm_free);
    sandbox->needs_all_pages = false;
    sandbox->is_fenced = false;
    capacity_adjust(-sandbox->admitted_mib);
    sandbox->admitted_mib = 0;
}
