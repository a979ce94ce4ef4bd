#include "worker/sandbox/save.h"

#include "base/file.h"
#include "base/id.h"
#include "worker/egress/sandbox_network.h"
#include "worker/housekeeping.h"
#include "worker/sandbox/capacity.h"
#include "worker/sandbox/lifecycle.h"
#include "worker/sandbox/record.h"
#include "worker/sandbox/trim.h"
#include "worker/snapshot/capture.h"
#include "worker/snapshot/provenance.h"

#include <string.h>

static Manifest describe(const LocalSandbox *sandbox, bool has_memory)
{
    Manifest manifest = {sandbox->machine, sandbox->shape, .has_memory = has_memory};
    g_strlcpy(manifest.image, sandbox->image, sizeof manifest.image);
    g_strlcpy(manifest.owner, sandbox->id, sizeof manifest.owner);
    if (has_memory) {
        memcpy(manifest.token, sandbox->vm->token, sizeof manifest.token);
        manifest.ceiling = sandbox->vm->ceiling;
        manifest.is_resizable = sandbox->vm->is_resizable;
    }
    return manifest;
}

/* What the new snapshot shares with its parent is not read again, so it must be sound. */
static const Snapshot *sound_parent(const LocalSandbox *sandbox)
{
    const Snapshot *parent = sandbox->snapshot;
    return parent && snapshot_verify(parent, "memory", NULL) ? parent : NULL;
}

/* A diff also holds the pages that the guest has written and then given back. A full one holds even
 * those that it never had. */
static int64_t room_for_memory(const LocalSandbox *sandbox, bool needs_all_pages)
{
    const Vm *vm = sandbox->vm;
    if (vm->machine.runtime->writes_diffs)
        return MIB(needs_all_pages ? vm->ceiling.memory_mib : sandbox->shape.memory_mib);
    return needs_all_pages ? MIB(sandbox->shape.memory_mib) : cgroup_private_memory(vm->jail->name);
}

static bool save_memory(HeldSandbox *sandbox, const Draft *draft, GError **error)
{
    const Snapshot *parent = sound_parent(sandbox);
    bool needs_all_pages = sandbox->needs_all_pages || parent != sandbox->snapshot;
    Vm *vm = sandbox->vm;
    storage_make_room(room_for_memory(sandbox, needs_all_pages));
    if (capture_memory(vm, parent, needs_all_pages, draft, error))
        return true;
    if (vm->has_lost_track && !sandbox->needs_all_pages) {
        sandbox->needs_all_pages = true;
        record_commit(sandbox, sandbox->state, sandbox->snapshot, NULL);
    }
    vm->has_lost_track = false;
    return false;
}

/* Leaves the guest paused, also on failure. A guest that does not answer cannot fend off a suspend,
 * but a copy of it could lack files, or run before it has its own identity. */
static bool capture_vm(HeldSandbox *sandbox, bool has_memory, bool is_copy, int64_t sync_timeout,
                       const Draft *draft, GError **error)
{
    if (sandbox->state == STATE_RUNNING && !sandbox_quiesce(sandbox, sync_timeout, is_copy, error))
        return false;
    bool is_captured = (!has_memory || save_memory(sandbox, draft, error)) &&
                       capture_file(sandbox->folder, "disk", draft, error);
    sandbox_end_phase(sandbox, "capture");
    return is_captured;
}

static Snapshot *publish(HeldSandbox *sandbox, const Draft *draft, const char *id,
                         const Manifest *manifest, bool is_retained, GError **error)
{
    const char *owner =
        sandbox->state == STATE_SUSPENDED ? sandbox->snapshot->folder : sandbox->folder;
    if (!names_carry(owner, draft, error))
        return NULL;
    Snapshot *snapshot =
        snapshot_publish(draft, id, manifest, sound_parent(sandbox), is_retained, error);
    sandbox_end_phase(sandbox, "publish");
    return snapshot;
}

static void remove_disk(const LocalSandbox *sandbox)
{
    g_autofree char *disk = path_join(sandbox->folder, "disk");
    g_autofree char *diff = path_join(sandbox->folder, "diff");
    unlink(disk);
    unlink(diff);
    housekeeping_kick();
}

static bool suspend(HeldSandbox *sandbox, Shape shape, int64_t sync_timeout, GError **error)
{
    if (sandbox->state == STATE_SUSPENDED)
        return true;
    if (!state_has_vmm(sandbox->state))
        return sandbox_refuse(sandbox, "suspended", error);
    g_autoptr(Draft) draft = draft_new(error);
    if (!draft)
        return false;
    g_autofree char *id = id_new(SLEEP_PREFIX);
    Manifest manifest = describe(sandbox, true);
    manifest.shape = shape;
    g_autoptr(Snapshot) snapshot = capture_vm(sandbox, true, false, sync_timeout, draft, error)
                                       ? publish(sandbox, draft, id, &manifest, false, error)
                                       : NULL;
    if (!snapshot || !record_commit_shape(sandbox, STATE_SUSPENDED, snapshot, shape, error)) {
        sandbox_carry_on(sandbox);
        return false;
    }
    sandbox_drop_vm(sandbox);
    remove_disk(sandbox);
    sandbox_end_phase(sandbox, "release");
    return true;
}

bool sandbox_suspend_as(HeldSandbox *sandbox, Shape shape, GError **error)
{
    trim_sandbox(sandbox);
    return suspend(sandbox, shape, SYNC_TIMEOUT, error);
}

bool sandbox_suspend(HeldSandbox *sandbox, GError **error)
{
    return sandbox_suspend_as(sandbox, sandbox->shape, error);
}

bool sandbox_suspend_within(HeldSandbox *sandbox, int64_t sync_timeout, GError **error)
{
    return suspend(sandbox, sandbox->shape, sync_timeout, error);
}

static Snapshot *checkpoint_vm(HeldSandbox *sandbox, const Draft *draft, const char *id,
                               bool has_memory, GError **error)
{
    Manifest manifest = describe(sandbox, has_memory);
    trim_sandbox(sandbox);
    bool is_captured = capture_vm(sandbox, has_memory, true, SYNC_TIMEOUT, draft, error);
    sandbox_carry_on(sandbox);
    g_autoptr(Snapshot) snapshot =
        is_captured ? publish(sandbox, draft, id, &manifest, true, error) : NULL;
    if (!snapshot || !has_memory || !state_has_vmm(sandbox->state))
        return g_steal_pointer(&snapshot);
    /* The next save starts from this one. If that cannot be recorded, it starts from the old. */
    bool needed_all_pages = sandbox->needs_all_pages;
    sandbox->needs_all_pages = false;
    if (record_commit(sandbox, sandbox->state, snapshot, NULL))
        vm_note_saved(sandbox->vm);
    else
        sandbox->needs_all_pages = needed_all_pages;
    housekeeping_kick();
    return g_steal_pointer(&snapshot);
}

static Snapshot *checkpoint_suspended(HeldSandbox *sandbox, const Draft *draft, const char *id,
                                      bool has_memory, GError **error)
{
    const Snapshot *source = sandbox->snapshot;
    Manifest manifest = source->manifest;
    manifest.has_memory = has_memory;
    for (const char *const *file = manifest_files(&manifest); *file; file++)
        if (!snapshot_verify(source, *file, error) ||
            !capture_file(source->folder, *file, draft, error))
            return NULL;
    return publish(sandbox, draft, id, &manifest, true, error);
}

static Snapshot *checkpoint_stopped(HeldSandbox *sandbox, const Draft *draft, const char *id,
                                    bool is_retained, GError **error)
{
    Manifest manifest = describe(sandbox, false);
    return capture_file(sandbox->folder, "disk", draft, error)
               ? publish(sandbox, draft, id, &manifest, is_retained, error)
               : NULL;
}

Snapshot *sandbox_checkpoint(HeldSandbox *sandbox, const SandboxCall *call, GError **error)
{
    const char *snapshot_id = call->source.snapshot_id;
    Snapshot *existing = snapshot_open(snapshot_id, NULL);
    if (existing)
        return existing;
    g_autoptr(Draft) draft = capacity_check_disk(error) ? draft_new(error) : NULL;
    if (!draft || !provenance_write(draft, call->provenance, error))
        return NULL;
    if (state_has_vmm(sandbox->state))
        return checkpoint_vm(sandbox, draft, snapshot_id, !call->is_disk_only, error);
    if (sandbox->state == STATE_SUSPENDED)
        return checkpoint_suspended(sandbox, draft, snapshot_id, !call->is_disk_only, error);
    return checkpoint_stopped(sandbox, draft, snapshot_id, true, error);
}

Snapshot *sandbox_open_resting(HeldSandbox *sandbox, GError **error)
{
    if (sandbox->state == STATE_SUSPENDED)
        return snapshot_open(sandbox->snapshot->id, error);
    if (sandbox->state != STATE_STOPPED) {
        sandbox_set_conflict(sandbox, "stored", error);
        return NULL;
    }
    g_autofree char *id = id_new(SLEEP_PREFIX);
    g_autoptr(Draft) draft = draft_new(error);
    return draft ? checkpoint_stopped(sandbox, draft, id, false, error) : NULL;
}

/* The disk is swapped in one step, and only once no VM writes to the old one. */
static bool roll_back_disk(HeldSandbox *sandbox, const Snapshot *snapshot, GError **error)
{
    g_autofree char *disk = path_join(sandbox->folder, "disk");
    g_autofree char *draft = path_join(sandbox->folder, "disk.new");
    return snapshot_clone_disk(snapshot, draft, error) && file_sync(draft, error) &&
           (!state_has_vmm(sandbox->state) || sandbox_stop(sandbox, false, error)) &&
           names_carry(snapshot->folder, sandbox->folder, error) &&
           file_rename(draft, disk, error) &&
           record_commit_shape(sandbox, STATE_STOPPED, NULL, snapshot->manifest.shape, error);
}

/* The start that follows need not wait for the VMM to exit. It must wait for the gateway, which
 * shares its table of names with the next one. */
static void abandon_vm(HeldSandbox *sandbox)
{
    Vm *vm = g_steal_pointer(&sandbox->vm);
    sandbox_drop_vm(sandbox);
    if (!vm)
        return;
    jail_kill(vm->jail);
    g_clear_pointer(&vm->gateway, gateway_free);
    housekeeping_reap(vm);
}

bool sandbox_rollback(HeldSandbox *sandbox, Snapshot *snapshot, GError **error)
{
    const Manifest *manifest = &snapshot->manifest;
    if (!manifest->has_memory)
        return roll_back_disk(sandbox, snapshot, error);
    /* The present state is given up only for one that is known to be good. */
    if (!snapshot_check_restorable(snapshot, error) || !snapshot_verify(snapshot, "disk", error) ||
        !record_commit_shape(sandbox, STATE_SUSPENDED, snapshot, manifest->shape, error))
        return false;
    abandon_vm(sandbox);
    remove_disk(sandbox);
    return true;
}
