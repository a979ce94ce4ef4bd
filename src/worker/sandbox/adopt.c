#include "worker/sandbox/adopt.h"

#include "base/id.h"
#include "base/log.h"
#include "base/thread.h"
#include "worker/egress/sandbox_network.h"
#include "worker/sandbox/capacity.h"
#include "worker/sandbox/launch.h"
#include "worker/sandbox/lifecycle.h"
#include "worker/sandbox/record.h"
#include "worker/sandbox/registry.h"
#include "worker/sandbox/save.h"
#include "worker/state_dir.h"
#include "worker/volume/mounts.h"
#include "worker/warm/claim.h"

#include <string.h>

/* The daemon may have died between pausing or resuming a guest and recording that. */
static void *settle(void *data)
{
    g_autoptr(HeldSandbox) sandbox = sandbox_hold(data);
    g_autoptr(GError) error = NULL;
    if (sandbox->state == STATE_PAUSED && !vm_set_paused(sandbox->vm, true, &error))
        log_warning("cannot pause %s: %s", sandbox->id, error->message);
    sandbox_carry_on(sandbox);
    return NULL;
}

static bool take_over_vm(HeldSandbox *sandbox, GError **error)
{
    capacity_adjust(sandbox->shape.memory_mib);
    sandbox->admitted_mib = sandbox->shape.memory_mib;
    if (!launch_watch(sandbox, error))
        return false;
    g_autoptr(GError) problem = NULL;
    if (!sandbox_network_apply(sandbox, &problem))
        log_warning("%s has no network: %s", sandbox->id, problem->message);
    jail_continue(sandbox->vm->jail); /* see cluster/fence.h */
    mounts_adopt(sandbox);
    claim_resume(sandbox);
    /* On a thread, so that one guest that hangs holds up no other. */
    if (thread_start("settle", settle, sandbox_ref(sandbox), error))
        return true;
    sandbox_unref(sandbox);
    return false;
}

/* Adds the name of its VM to `vms`. */
static bool adopt(const char *id, GHashTable *vms, GError **error)
{
    g_autoptr(HeldSandbox) sandbox = sandbox_new(id);
    if (!id_is_valid(id, SANDBOX_PREFIX) || !record_exists(sandbox))
        return storage_discard(sandbox->folder, error);
    if (!mounts_load(sandbox, error) || !record_load(sandbox, error))
        return false;
    sandbox_network_load(sandbox);
    registry_add(sandbox);
    if (state_has_vmm(sandbox->state) && !sandbox->vm)
        launch_note_loss(sandbox, "worker_restarted");
    if (sandbox->state == STATE_SUSPENDED) {
        g_autofree char *disk = path_join(sandbox->folder, "disk");
        unlink(disk);
    }
    registry_publish(sandbox);
    if (!sandbox->vm)
        return true;
    g_hash_table_add(vms, g_strdup(sandbox->vm->jail->name));
    return take_over_vm(sandbox, error);
}

/* A VM's other jails are named after it, with a dash and more. */
static void end_orphans(GHashTable *vms)
{
    g_auto(GStrv) names = cgroups_list();
    for (char **name = names; *name; name++) {
        g_autofree char *vm = g_strndup(*name, strcspn(*name, "-"));
        g_autoptr(GError) error = NULL;
        if (!g_hash_table_contains(vms, vm) && !cgroup_remove(*name, &error))
            log_warning("%s", error->message);
    }
}

bool sandboxes_adopt(void)
{
    g_autoptr(GHashTable) vms = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autofree char *folder = pool_path("sandboxes");
    g_auto(GStrv) ids = directory_list(folder);
    bool knows_all = true;
    for (char **id = ids; *id; id++) {
        g_autoptr(GError) error = NULL;
        if (!adopt(*id, vms, &error)) {
            log_error("cannot load %s, so nothing is collected until it is mended or removed: %s",
                      *id, error->message);
            knows_all = false;
        }
    }
    if (knows_all)
        end_orphans(vms);
    return knows_all;
}

static void suspend(void *id, G_GNUC_UNUSED void *data)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(HeldSandbox) sandbox = registry_hold(id, NULL);
    if (sandbox && state_has_vmm(sandbox->state) && !sandbox_suspend(sandbox, &error))
        log_error("cannot suspend %s: %s", sandbox->id, error->message);
}

void sandboxes_suspend_all(void)
{
    g_autoptr(GPtrArray) statuses = registry_list();
    GThreadPool *threads =
        g_thread_pool_new(suspend, NULL, 4 * (int)g_get_num_processors(), FALSE, NULL);
    for (guint i = 0; i < statuses->len; i++)
        g_thread_pool_push(threads, (void *)((SandboxStatus *)statuses->pdata[i])->sandbox_id,
                           NULL);
    g_thread_pool_free(threads, FALSE, TRUE);
}
