#include "worker/warm/claim.h"

#include "base/crash_point.h"
#include "base/file.h"
#include "base/log.h"
#include "worker/egress/sandbox_network.h"
#include "worker/runtime/agent_link.h"
#include "worker/sandbox/launch.h"
#include "worker/sandbox/registry.h"
#include "worker/volume/mounts.h"

/* In a sandbox's folder until its guest has the identity of its claim. */
#define UNGREETED "ungreeted"
/* For what the guest's kernel has put off, which would else run during the first command. */
#define SETTLING_TIME MILLISECONDS(100)

/* Goes once through all that a claim and a first command will do, so that their pages are mapped
 * and their code is translated. The second command takes the paths of one that is not the first. */
static bool exercise(HeldSandbox *sandbox, GBytes *trust, GError **error)
{
    Vm *vm = sandbox->vm;
    /* If that fails, the api tries again before the first command. */
    if (trust && agent_request(vm, trust, HANDSHAKE_TIMEOUT, NULL))
        sandbox->trusting_epoch = sandbox->epoch;
    return agent_await_handshake(vm, HANDSHAKE_TIMEOUT, error) &&
           agent_warm_up(vm, HANDSHAKE_TIMEOUT, error) && vm_set_paused(vm, true, error) &&
           vm_set_paused(vm, false, error) &&
           agent_handshake(vm, LINK_HANDSHAKE_NEW_IDENTITY, sandbox->id, HANDSHAKE_TIMEOUT,
                           error) &&
           agent_warm_up(vm, HANDSHAKE_TIMEOUT, error);
}

/* Workloads end up frozen until the claim's handshake. */
bool claim_prepare(HeldSandbox *sandbox, GBytes *trust, GError **error)
{
    Vm *vm = sandbox->vm;
    g_autofree char *mark = path_join(sandbox->folder, UNGREETED);
    if (!file_write(mark, "", 0, 0600, error) || !exercise(sandbox, trust, error) ||
        !agent_await_handshake(vm, HANDSHAKE_TIMEOUT, error) ||
        !agent_await_request(vm, HANDSHAKE_TIMEOUT, error) ||
        !agent_ask(vm, LINK_KIND_SYNC, HANDSHAKE_TIMEOUT, error))
        return false;
    g_usleep(SETTLING_TIME);
    return vm_set_paused(vm, true, error);
}

static bool sync_claim(void *data, GError **error)
{
    const LocalSandbox *sandbox = data;
    g_autofree char *parent = g_path_get_dirname(sandbox->folder);
    return sandbox_network_sync(sandbox, error) && file_sync(parent, error);
}

static bool hand_identity(const LocalSandbox *sandbox, GError **error)
{
    g_autofree char *mark = path_join(sandbox->folder, UNGREETED);
    if (!agent_handshake(sandbox->vm, mounts_handshake_flags(sandbox), sandbox->id,
                         HANDSHAKE_TIMEOUT, error))
        return false;
    unlink(mark);
    return true;
}

/* A guest that does not take its identity must run nothing, so it is ended. */
static bool greet(void *data, G_GNUC_UNUSED GError **error)
{
    LocalSandbox *sandbox = data;
    g_autoptr(GError) problem = NULL;
    if (!hand_identity(sandbox, &problem)) {
        log_warning("%s did not come out of its pool: %s", sandbox->id, problem->message);
        jail_kill(sandbox->vm->jail);
    }
    return !problem;
}

static bool unpause_and_greet(void *data, GError **error)
{
    const LocalSandbox *sandbox = data;
    /* If that fails, so does the greeting. */
    vm_set_paused(sandbox->vm, false, NULL);
    return greet(data, error);
}

void claim_resume(HeldSandbox *sandbox)
{
    g_autofree char *mark = path_join(sandbox->folder, UNGREETED);
    if (sandbox->state == STATE_RUNNING && file_exists(mark))
        sandbox->greeting = errand_start(unpause_and_greet, sandbox);
}

static bool configure(void *sandbox, GError **error)
{
    return sandbox_network_apply(sandbox, error);
}

/* The greeting thaws the workloads, so it waits for their policy. A base has none. */
static bool configure_and_greet(HeldSandbox *sandbox, GError **error)
{
    bool has_workloads = !sandbox->snapshot || !sandbox->snapshot->is_base;
    Errand *configuring = errand_start(configure, sandbox);
    bool is_running = vm_set_paused(sandbox->vm, false, error);
    if (is_running && !has_workloads)
        sandbox->greeting = errand_start(greet, sandbox);
    if (!errand_finish(configuring, error) || !is_running)
        return false;
    if (has_workloads)
        sandbox->greeting = errand_start(greet, sandbox);
    return true;
}

/* Its record and disk are durable already, so one rename makes it the caller's. The guest takes
 * its identity while the reply is on its way, and whatever is asked of it next waits. */
bool claim_make(HeldSandbox *sandbox, const char *warm_folder, GError **error)
{
    if (!sandbox_network_write(sandbox, warm_folder, error) ||
        !(rename(warm_folder, sandbox->folder) == 0 ||
          fail_errno(error, "cannot claim %s", warm_folder))) {
        storage_discard(warm_folder, NULL);
        return false;
    }
    crash_point("warm-renamed");
    sandbox_end_phase(sandbox, "claim");
    Errand *syncing = errand_start(sync_claim, sandbox);
    bool is_started = configure_and_greet(sandbox, error);
    if (!errand_finish(syncing, error) || !is_started)
        return false;
    sandbox_end_phase(sandbox, "record");
    registry_publish(sandbox);
    return true;
}
