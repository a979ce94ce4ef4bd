#include "worker/sandbox/create.h"

#include "base/crash_point.h"
#include "base/id.h"
#include "base/log.h"
#include "worker/egress/sandbox_network.h"
#include "worker/housekeeping.h"
#include "worker/runtime/runtime.h"
#include "worker/sandbox/launch.h"
#include "worker/sandbox/registry.h"
#include "worker/snapshot/provenance.h"
#include "worker/state_dir.h"
#include "worker/template/base.h"
#include "worker/template/image.h"
#include "worker/warm/claim.h"
#include "worker/warm/pool.h"

static bool read_image_source(const json_t *params, Manifest *ret, GError **error)
{
    const char *image = NULL;
    if (!json_read_string(params, "image", JSON_REQUIRED, &image, error))
        return false;
    const Machine *machine = machine_choose(json_get_string(params, "runtime"), error);
    if (!machine)
        return false;
    *ret = (Manifest){*machine, machine_default_shape(machine)};
    g_strlcpy(ret->image, image, sizeof ret->image);
    return shape_update(json_object_get(params, "shape"), &ret->shape, error);
}

static bool check_runtime(const Snapshot *source, const char *name, GError **error)
{
    if (!name)
        return true;
    const Machine *machine = machine_choose(name, error);
    const Runtime *saved_by = source->manifest.machine.runtime;
    return machine && (machine->runtime == saved_by ||
                       fail(error, ERROR_PRECONDITION, "the snapshot runs only on the runtime `%s`",
                            saved_by->name));
}

Snapshot *sandbox_find_source(const json_t *params, GError **error)
{
    const char *snapshot_id = json_get_string(params, "snapshot_id");
    Manifest wanted;
    if (!snapshot_id)
        return read_image_source(params, &wanted, error)
                   ? base_open(wanted.image, &wanted.machine, &wanted.shape, error)
                   : NULL;
    g_autoptr(Snapshot) source =
        snapshot_check_id(snapshot_id, error) ? snapshot_open(snapshot_id, error) : NULL;
    return source && check_runtime(source, json_get_string(params, "runtime"), error)
               ? g_steal_pointer(&source)
               : NULL;
}

static bool make_folder(HeldSandbox *sandbox, GError **error)
{
    return directory_make(sandbox->folder, 0700, error) &&
           sandbox_network_write(sandbox, sandbox->folder, error) &&
           sandbox_network_sync(sandbox, error);
}

static void take_description(HeldSandbox *sandbox, const Manifest *manifest)
{
    sandbox->machine = manifest->machine;
    sandbox->shape = manifest->shape;
    sandbox->cpu_quota = manifest->shape.vcpu;
    g_strlcpy(sandbox->image, manifest->image, sizeof sandbox->image);
}

bool sandbox_make_home(HeldSandbox *sandbox, const Manifest *manifest, GError **error)
{
    take_description(sandbox, manifest);
    return make_folder(sandbox, error);
}

bool sandbox_clone(HeldSandbox *sandbox, Snapshot *source, GError **error)
{
    if (!sandbox_make_home(sandbox, &source->manifest, error))
        return false;
    if (source->manifest.has_memory)
        return launch_restore(sandbox, source, error);
    g_autofree char *disk = path_join(sandbox->folder, "disk");
    return snapshot_clone_disk(source, disk, error) &&
           names_carry(source->folder, sandbox->folder, error) &&
           launch_boot(sandbox, machine_successor(&sandbox->machine), error);
}

static bool boot_image(HeldSandbox *sandbox, GError **error)
{
    g_autofree char *disk = path_join(sandbox->folder, "disk");
    Machine machine = sandbox->machine;
    return make_folder(sandbox, error) &&
           image_clone_disk(sandbox->image, sandbox->shape.disk_mib, disk, error) &&
           launch_boot(sandbox, &machine, error);
}

static bool start_new(HeldSandbox *sandbox, Snapshot *source, const char *warm_folder,
                      GError **error)
{
    if (warm_folder)
        return claim_make(sandbox, warm_folder, error);
    return source ? sandbox_clone(sandbox, source, error) : boot_image(sandbox, error);
}

/* `source` is NULL to boot the image. */
static HeldSandbox *create_from(const char *id, const Manifest *manifest, Snapshot *source,
                                bool is_pooled, const json_t *params, GError **error)
{
    /* Before a warm sandbox is taken, since one that has been claimed cannot go back. */
    if (!launch_reserve(manifest->shape.memory_mib, error))
        return NULL;
    g_autoptr(HeldSandbox) sandbox = is_pooled ? warm_take(source) : NULL;
    bool is_warm = sandbox != NULL;
    if (!is_warm)
        sandbox = sandbox_new(id);
    g_autofree char *earlier_id = g_strdup(sandbox->id);
    g_autofree char *earlier_folder = g_strdup(sandbox->folder);
    sandbox_set_id(sandbox, id);
    take_description(sandbox, manifest);
    sandbox->is_admitted = true;
    if (!registry_add(sandbox)) {
        /* A repeat of this call got there first. */
        sandbox_set_id(sandbox, earlier_id);
        if (is_warm)
            sandbox_scrap(sandbox);
        return registry_hold(id, error);
    }
    sandbox_network_begin(sandbox, json_object_get(params, "network"));
    if (start_new(sandbox, source, is_warm ? earlier_folder : NULL, error) &&
        provenance_write(sandbox->folder, json_object_get(params, "provenance"), error))
        return g_steal_pointer(&sandbox);
    sandbox_await_greeting(sandbox);
    sandbox_scrap(sandbox);
    return NULL;
}

HeldSandbox *sandbox_create(const char *id, const json_t *params, GError **error)
{
    json_t *network = json_object_get(params, "network");
    g_autoptr(HeldSandbox) existing = registry_hold(id, NULL);
    /* A crash during the first call may have kept the sandbox and lost these two. */
    if (existing)
        return provenance_write(existing->folder, json_object_get(params, "provenance"), error) &&
                       (existing->network || !json_is_object(network) ||
                        sandbox_network_set(existing, network, error))
                   ? g_steal_pointer(&existing)
                   : NULL;
    Manifest wanted;
    if (json_get_bool(params, "cold"))
        return read_image_source(params, &wanted, error)
                   ? create_from(id, &wanted, NULL, false, params, error)
                   : NULL;
    g_autoptr(Snapshot) source = sandbox_find_source(params, error);
    if (!source)
        return NULL;
    bool is_pooled = source->manifest.has_memory &&
                     (g_str_has_prefix(source->id, BASE_PREFIX) || json_get_bool(params, "pooled"));
    return create_from(id, &source->manifest, source, is_pooled, params, error);
}

static void forget(HeldSandbox *sandbox)
{
    Vm *vm = g_steal_pointer(&sandbox->vm);
    sandbox_drop_vm(sandbox);
    sandbox_set_snapshot(sandbox, NULL);
    sandbox->state = SANDBOX_DELETED;
    registry_publish(sandbox);
    housekeeping_reap(vm);
}

bool sandbox_delete(HeldSandbox *sandbox, GError **error)
{
    if (!storage_discard(sandbox->folder, error))
        return false;
    crash_point("sandbox-discarded");
    forget(sandbox);
    return true;
}

void sandbox_scrap(HeldSandbox *sandbox)
{
    g_autoptr(GError) error = NULL;
    if (file_exists(sandbox->folder) && !storage_discard(sandbox->folder, &error))
        log_warning("%s", error->message);
    forget(sandbox);
}
