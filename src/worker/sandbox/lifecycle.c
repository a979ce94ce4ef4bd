#include "worker/sandbox/lifecycle.h"

#include "base/file.h"
#include "base/log.h"
#include "rpc/worker_methods.h"
#include "worker/cluster/lease.h"
#include "worker/egress/sandbox_network.h"
#include "worker/housekeeping.h"
#include "worker/runtime/agent_link.h"
#include "worker/sandbox/launch.h"
#include "worker/sandbox/record.h"
#include "worker/sandbox/trim.h"
#include "worker/volume/mounts.h"

#define SHUTDOWN_TIMEOUT SECONDS(60)
#define SET_CLOCK_TIMEOUT SECONDS(15)

void sandbox_set_conflict(const LocalSandbox *sandbox, const char *changed, GError **error)
{
    error_set(error, ERROR_CONFLICT, "a %s sandbox cannot be %s", state_name(sandbox->state),
              changed);
    error_add_detail(error, "state", state_name(sandbox->state));
}

bool sandbox_quiesce(HeldSandbox *sandbox, int64_t timeout, bool must_answer, GError **error)
{
    if (sandbox->is_fenced)
        sandbox_carry_on(sandbox);
    /* So that the disk alone has every file, should the memory ever be lost. */
    g_autoptr(GError) problem = NULL;
    if (!agent_ask(sandbox->vm, LINK_KIND_SYNC, timeout, &problem))
        log_warning("%s did not write out its files: %s", sandbox->id, problem->message);
    sandbox_end_phase(sandbox, "sync");
    if (problem && must_answer)
        return fail(error, ERROR_UNAVAILABLE, "the guest did not write out its files: %s",
                    problem->message);
    return vm_set_paused(sandbox->vm, true, error);
}

static bool resume(HeldSandbox *sandbox, GError **error)
{
    if (!vm_set_paused(sandbox->vm, false, error))
        return false;
    g_autoptr(GError) problem = NULL;
    if (!agent_handshake(sandbox->vm, 0, sandbox->id, SET_CLOCK_TIMEOUT, &problem))
        log_warning("cannot set the clock of %s: %s", sandbox->id, problem->message);
    sandbox_end_phase(sandbox, "resume");
    return true;
}

void sandbox_carry_on(HeldSandbox *sandbox)
{
    g_autoptr(GError) error = NULL;
    if (sandbox->state != STATE_RUNNING)
        return;
    sandbox->is_fenced = lease_has_lapsed();
    if (sandbox->is_fenced ? !vm_set_paused(sandbox->vm, true, &error) : !resume(sandbox, &error)) {
        log_warning("cannot resume %s: %s", sandbox->id, error->message);
        launch_note_loss(sandbox, "vmm_exited");
    }
    mounts_mend(sandbox);
}

bool sandbox_pause(HeldSandbox *sandbox, GError **error)
{
    if (sandbox->state != STATE_RUNNING)
        return sandbox->state == STATE_PAUSED || sandbox_refuse(sandbox, "paused", error);
    trim_sandbox(sandbox);
    if (sandbox_quiesce(sandbox, SYNC_TIMEOUT, false, error) &&
        record_commit(sandbox, STATE_PAUSED, sandbox->snapshot, error))
        return true;
    sandbox_carry_on(sandbox);
    return false;
}

/* Whatever fails, the saved memory stays. Only a stop, a rollback or a delete gives it up. */
static bool restore(HeldSandbox *sandbox, GError **error)
{
    if (!launch_admit(sandbox, error))
        return false;
    g_autoptr(GError) cause = NULL;
    if (launch_restore(sandbox, sandbox->snapshot, &cause))
        return true;
    bool is_lasting = g_strcmp0(error_detail(cause, "reason"), REASON_SNAPSHOT_UNUSABLE) == 0;
    g_autofree char *message = cause->message;
    cause->message = g_strdup_printf(
        "%s. The sandbox stays suspended%s stop it and then start it", message,
        is_lasting ? ". To give up its memory and boot its disk,"
                   : ", so try again. If it never wakes, you can give up its memory:");
    g_propagate_error(error, g_steal_pointer(&cause));
    return false;
}

bool sandbox_wake(HeldSandbox *sandbox, GError **error)
{
    if (sandbox->state == STATE_SUSPENDED)
        return restore(sandbox, error);
    if (sandbox->state != STATE_PAUSED)
        return sandbox->state == STATE_RUNNING ||
               sandbox_refuse(sandbox, "woken, only started", error);
    if (!record_commit(sandbox, STATE_RUNNING, sandbox->snapshot, error))
        return false;
    sandbox_carry_on(sandbox);
    return sandbox->state == STATE_RUNNING ||
           fail(error, ERROR_INTERNAL, "the VMM ended while it was paused");
}

static bool take_disk_from_snapshot(HeldSandbox *sandbox, GError **error)
{
    g_autofree char *disk = path_join(sandbox->folder, "disk");
    return snapshot_clone_disk(sandbox->snapshot, disk, error) && file_sync(disk, error) &&
           names_carry(sandbox->snapshot->folder, sandbox->folder, error);
}

bool sandbox_start(HeldSandbox *sandbox, GError **error)
{
    if (sandbox->state != STATE_STOPPED)
        return sandbox_wake(sandbox, error);
    bool is_running = launch_admit(sandbox, error) &&
                      launch_boot(sandbox, machine_successor(&sandbox->machine), error);
    housekeeping_kick();
    return is_running;
}

bool sandbox_stop(HeldSandbox *sandbox, bool is_graceful, GError **error)
{
    if (sandbox->state == STATE_SUSPENDED && !take_disk_from_snapshot(sandbox, error))
        return false;
    if (is_graceful)
        trim_sandbox(sandbox);
    g_autoptr(GError) problem = NULL;
    if (sandbox->vm && is_graceful &&
        !(vm_set_paused(sandbox->vm, false, &problem) &&
          agent_ask(sandbox->vm, LINK_KIND_SHUTDOWN, SHUTDOWN_TIMEOUT, &problem)))
        log_warning("%s did not shut down: %s", sandbox->id, problem->message);
    sandbox_end_phase(sandbox, "shutdown");

    sandbox->stop_reason = NULL;
    if (!record_commit(sandbox, STATE_STOPPED, NULL, error)) {
        if (sandbox->vm)
            launch_note_loss(sandbox, "vmm_exited");
        return false;
    }
    sandbox_drop_vm(sandbox);
    housekeeping_kick();
    return true;
}

bool sandbox_set_cpu(HeldSandbox *sandbox, int64_t vcpu, GError **error)
{
    if (sandbox->vm && !vm_set_cpu_quota(sandbox->vm, vcpu, error))
        return false;
    sandbox->cpu_quota = vcpu;
    return record_commit(sandbox, sandbox->state, sandbox->snapshot, error);
}
