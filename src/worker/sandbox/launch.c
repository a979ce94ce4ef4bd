#include "worker/sandbox/launch.h"

#include "base/file.h"
#include "base/log.h"
#include "base/thread.h"
#include "worker/egress/sandbox_network.h"
#include "worker/housekeeping.h"
#include "worker/runtime/agent_link.h"
#include "worker/runtime/hardware.h"
#include "worker/sandbox/capacity.h"
#include "worker/sandbox/record.h"
#include "worker/sandbox/registry.h"
#include "worker/sandbox/turn.h"
#include "worker/template/base.h"
#include "worker/volume/mounts.h"
#include "worker/warm/pool.h"

#include <sched.h>
#include <string.h>

/* Many times what a restore takes. */
#define TURN_LENGTH MILLISECONDS(500)
#define EMULATED_TURN_LENGTH SECONDS(5)

bool launch_reserve(int64_t memory_mib, GError **error)
{
    if (!capacity_has_headroom(1))
        warm_give_way();
    return capacity_admit(memory_mib, error);
}

bool launch_admit_memory(HeldSandbox *sandbox, int64_t memory_mib, GError **error)
{
    int64_t rise = memory_mib - sandbox->admitted_mib;
    if (rise <= 0)
        capacity_adjust(rise);
    else if (!launch_reserve(rise, error))
        return false;
    sandbox->admitted_mib = memory_mib;
    return true;
}

bool launch_admit(HeldSandbox *sandbox, GError **error)
{
    return launch_admit_memory(sandbox, sandbox->shape.memory_mib, error);
}

void launch_note_loss(HeldSandbox *sandbox, const char *reason)
{
    log_warning("%s has stopped: %s", sandbox->id, reason);
    sandbox_drop_vm(sandbox);
    sandbox->stop_reason = g_intern_string(reason);
    /* A record that still says running comes to mean the same at the next start. */
    sandbox->state = STATE_STOPPED;
    if (!record_commit(sandbox, STATE_STOPPED, NULL, NULL))
        registry_publish(sandbox);
    housekeeping_kick();
}

static void on_vm_end(void *data)
{
    g_autoptr(HeldSandbox) sandbox = sandbox_hold(data);
    if (state_has_vmm(sandbox->state) && jail_has_ended(sandbox->vm->jail))
        launch_note_loss(sandbox, "vmm_exited");
}

bool launch_watch(HeldSandbox *sandbox, GError **error)
{
    if (vm_watch(sandbox->vm, sandbox->folder, on_vm_end, sandbox_ref(sandbox), error))
        return true;
    sandbox_unref(sandbox);
    return false;
}

static bool prepare(HeldSandbox *sandbox, const Machine *machine, const Snapshot *snapshot,
                    GError **error)
{
    Shape ceiling =
        snapshot ? snapshot->manifest.ceiling : hardware_ceiling(machine, sandbox->shape);
    sandbox->vm = !snapshot || sandbox->is_warm ? NULL : spare_take(machine, &ceiling);
    if (!sandbox->vm)
        sandbox->vm = vm_prepare(machine, &ceiling, !snapshot, error);
    sandbox_end_phase(sandbox, "jail");
    if (!sandbox->vm)
        return false;
    sandbox->vm->is_resizable = !snapshot || snapshot->manifest.is_resizable;
    return launch_watch(sandbox, error) && sandbox_network_apply(sandbox, error) &&
           (!sandbox->is_warm || cgroup_set_background(sandbox->vm->jail->name, true, error)) &&
           vm_set_limits(sandbox->vm, sandbox->shape, sandbox->cpu_quota, error);
}

/* A guest boots with its hardware's floor, and all of its disk. */
static bool grow_from_floor(HeldSandbox *sandbox, GError **error)
{
    const Vm *vm = sandbox->vm;
    Shape floor = shape_fill(hardware_floor(&vm->machine, vm->ceiling), sandbox->shape);
    bool has_grown = agent_resize(vm, floor, sandbox->shape, error);
    sandbox_end_phase(sandbox, "resize");
    return has_grown;
}

static bool run_guest(HeldSandbox *sandbox, const Snapshot *snapshot, GError **error)
{
    uint32_t flags = HANDSHAKE_NEW_TOKEN;
    /* A base has no connections, and the search for them is a large part of a handshake. */
    if (snapshot && !snapshot->is_base)
        flags |= LINK_HANDSHAKE_RESTORED;
    if (!snapshot || !g_str_equal(snapshot->manifest.owner, sandbox->id))
        flags |= mounts_handshake_flags(sandbox);
    if (snapshot)
        memcpy(sandbox->vm->token, snapshot->manifest.token, LINK_TOKEN_SIZE);
    if (!vm_run(sandbox->vm, sandbox->folder, snapshot ? snapshot->folder : NULL, error))
        return false;
    sandbox_end_phase(sandbox, snapshot ? "restore" : "boot");
    bool has_answered = agent_handshake(sandbox->vm, flags, sandbox->id,
                                        snapshot ? HANDSHAKE_TIMEOUT : BOOT_TIMEOUT, error);
    sandbox_end_phase(sandbox, "handshake");
    return has_answered && (snapshot || grow_from_floor(sandbox, error));
}

/* What a running record relies on. */
static bool sync_disk(void *folder, GError **error)
{
    g_autofree char *disk = path_join(folder, "disk");
    g_autofree char *parent = g_path_get_dirname(folder);
    return file_sync(disk, error) && file_sync(parent, error);
}

static void *prefetch(void *data)
{
    g_autoptr(Snapshot) snapshot = data;
    /* A base's pages are mostly cached already, and then this must not take the CPU from the guest.
     */
    if (snapshot->is_base)
        sched_setscheduler(0, SCHED_IDLE, &(struct sched_param){0});
    snapshot_prefetch(snapshot);
    return NULL;
}

/* A template's clones all share its memory and soon touch it. On KVM, any guest spends most of a
 * wake waiting for its pages; an emulated one spends it translating. */
static void start_prefetch(Snapshot *snapshot)
{
    if ((snapshot->is_base || !snapshot->manifest.machine.is_emulated) &&
        !thread_start("prefetch", prefetch, snapshot_ref(snapshot), NULL))
        snapshot_unref(snapshot);
}

/* A boot would outlast its turn, and a pool is filled at idle priority. */
static Turn *await_turn(HeldSandbox *sandbox, const Snapshot *snapshot)
{
    if (!snapshot || sandbox->is_warm)
        return NULL;
    Turn *turn =
        turn_take(snapshot->manifest.machine.is_emulated ? EMULATED_TURN_LENGTH : TURN_LENGTH);
    sandbox_end_phase(sandbox, "turn");
    return turn;
}

/* `snapshot` is NULL to boot. */
static bool launch(HeldSandbox *sandbox, const Machine *machine, Snapshot *snapshot, GError **error)
{
    Machine earlier_machine = sandbox->machine;
    Errand *syncing = errand_start(sync_disk, sandbox->folder);
    Turn *turn = await_turn(sandbox, snapshot);
    bool is_prepared = prepare(sandbox, machine, snapshot, error);
    bool is_running = is_prepared && run_guest(sandbox, snapshot, error);
    turn_end(turn);
    if (is_prepared && !is_running) {
        vm_abandon(&sandbox->vm, sandbox->folder, error);
        /* Its files were found whole, so the cause lies with the host and may pass. */
        if (snapshot && error && *error && !error_is(*error, ERROR_CAPACITY)) {
            (*error)->domain = SPACE_ERROR;
            (*error)->code = ERROR_UNAVAILABLE;
            error_prefix(error, "the saved memory was not restored");
        }
    }
    is_running = is_running && mounts_attach(sandbox, error);
    is_running = errand_finish(syncing, error) && is_running;
    sandbox->machine = *machine;
    sandbox->epoch++;
    sandbox->suspend_reason = NULL;
    if (is_running && record_commit(sandbox, STATE_RUNNING, snapshot, error))
        return true;
    sandbox->machine = earlier_machine;
    return false;
}

bool launch_restore(HeldSandbox *sandbox, Snapshot *snapshot, GError **error)
{
    g_autofree char *disk = path_join(sandbox->folder, "disk");
    if (snapshot_check_restorable(snapshot, error) && snapshot_clone_disk(snapshot, disk, error) &&
        names_carry(snapshot->folder, sandbox->folder, error)) {
        sandbox_end_phase(sandbox, "disk");
        start_prefetch(snapshot);
        if (launch(sandbox, &snapshot->manifest.machine, snapshot, error))
            return true;
    }
    sandbox_drop_vm(sandbox);
    return false;
}

bool launch_boot(HeldSandbox *sandbox, const Machine *machine, GError **error)
{
    if (launch(sandbox, machine, NULL, error))
        return true;
    sandbox_drop_vm(sandbox);
    return false;
}
