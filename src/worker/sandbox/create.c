#include "worker/sandbox/create.h"

#include "base/crash_point.h"
#include "base/log.h"
#include "worker/egress/sandbox_network.h"
#include "worker/housekeeping.h"
#include "worker/runtime/runtime.h"
#include "worker/sandbox/launch.h"
#include "worker/sandbox/registry.h"
#include "worker/sandbox/resize.h"
#include "worker/settings.h"
#include "worker/snapshot/provenance.h"
#include "worker/state_dir.h"
#include "worker/template/base.h"
#include "worker/template/image.h"
#include "worker/volume/mounts.h"
#include "worker/warm/claim.h"
#include "worker/warm/pool.h"

static bool describe_image(const SandboxCall *call, Manifest *ret, GError **error)
{
    if (!call->source.image)
        return fail(error, ERROR_SHAPE, "`image` is missing");
    const Machine *machine = machine_choose(call->spec.runtime, error);
    if (!machine)
        return false;
    *ret = (Manifest){*machine, shape_fill(call->source.shape, machine_default_shape(machine))};
    g_strlcpy(ret->image, call->source.image, sizeof ret->image);
    return true;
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

Snapshot *sandbox_find_source(const SandboxCall *call, GError **error)
{
    Manifest wanted;
    if (!call->source.snapshot_id)
        return describe_image(call, &wanted, error)
                   ? base_open(wanted.image, &wanted.machine, &wanted.shape, error)
                   : NULL;
    g_autoptr(Snapshot) source = snapshot_open(call->source.snapshot_id, error);
    return source && check_runtime(source, call->spec.runtime, error) ? g_steal_pointer(&source)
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

static bool grow_to(HeldSandbox *sandbox, Shape shape, GError **error)
{
    if (shape_equal(&shape, &sandbox->shape))
        return true;
    sandbox_await_greeting(sandbox);
    return sandbox_resize(sandbox, shape, error);
}

/* A floor that is not the shape asked for has no pool: the next such create has its own base. */
static bool may_have_pool(const SandboxCall *call, const Snapshot *source, Shape shape)
{
    const Manifest *manifest = &source->manifest;
    Shape usual = machine_default_shape(&manifest->machine);
    if (!source->is_base)
        return call->source.is_pooled;
    return shape_equal(&manifest->shape, &shape) || shape_equal(&manifest->shape, &usual);
}

/* `source` is NULL to boot the image. It may be a base of a smaller shape than `wanted` has. */
static HeldSandbox *create_from(const SandboxCall *call, const Manifest *wanted, Snapshot *source,
                                GError **error)
{
    /* Before a warm sandbox is taken, since one that has been claimed cannot go back. */
    if (!launch_reserve(wanted->shape.memory_mib, error))
        return NULL;
    bool is_pooled = source && may_have_pool(call, source, wanted->shape);
    g_autoptr(HeldSandbox) sandbox = is_pooled ? warm_take(source, call->trust) : NULL;
    if (!sandbox)
        sandbox = sandbox_new(call->sandbox_id);
    g_autofree char *earlier_id = g_strdup(sandbox->id);
    g_autofree char *warm_folder = sandbox->is_warm ? g_strdup(sandbox->folder) : NULL;
    sandbox_set_id(sandbox, call->sandbox_id);
    /* A warm one that was booted may run on a newer machine than its snapshot names. */
    if (!warm_folder)
        take_description(sandbox, source ? &source->manifest : wanted);
    sandbox->admitted_mib = wanted->shape.memory_mib;
    if (!registry_add(sandbox)) {
        /* A repeat of this call got there first. */
        sandbox_set_id(sandbox, earlier_id);
        if (warm_folder)
            sandbox_scrap(sandbox);
        return registry_hold(call->sandbox_id, error);
    }
    sandbox->is_warm = false;
    sandbox_network_begin(sandbox, call->network);
    mounts_begin(sandbox, call);
    if (start_new(sandbox, source, warm_folder, error) && grow_to(sandbox, wanted->shape, error) &&
        mounts_establish(sandbox, error) &&
        provenance_write(sandbox->folder, call->provenance, error))
        return g_steal_pointer(&sandbox);
    sandbox_await_greeting(sandbox);
    sandbox_scrap(sandbox);
    return NULL;
}

/* The sandbox may also have been resized or put to rest since, if the api's database is an old one.
 */
static bool finish_growing(HeldSandbox *sandbox, const SandboxCall *call, GError **error)
{
    Shape has = sandbox->shape;
    Shape shape = shape_fill(call->source.shape, machine_default_shape(&sandbox->machine));
    return call->source.snapshot_id ||
           (sandbox->state != STATE_RUNNING && sandbox->state != STATE_STOPPED) ||
           grow_to(sandbox,
                   (Shape){MAX(has.vcpu, shape.vcpu), MAX(has.memory_mib, shape.memory_mib),
                           MAX(has.disk_mib, shape.disk_mib)},
                   error);
}

/* A crash during the first call may have kept the sandbox, and lost what goes with it. */
static bool finish_earlier(HeldSandbox *sandbox, const SandboxCall *call, GError **error)
{
    mounts_begin(sandbox, call);
    return finish_growing(sandbox, call, error) && mounts_establish(sandbox, error) &&
           provenance_write(sandbox->folder, call->provenance, error) &&
           (sandbox->network.policy || !call->network.policy ||
            sandbox_network_set(sandbox, call->network, error));
}

/* No create waits for a base of its own shape. That is made for the next one, as pools are filled,
 * and so only if pools are on. */
static HeldSandbox *create_from_image(const SandboxCall *call, const Manifest *wanted,
                                      GError **error)
{
    bool works_ahead = worker_settings.warm_memory_percent > 0;
    g_autoptr(Snapshot) base = base_find_nearest(wanted);
    /* A boot of its own is over sooner than the base's, which also has to be saved. */
    if (!base && works_ahead && base_start_making(wanted, true))
        return create_from(call, wanted, NULL, error);
    base = base ?: base_open_floor(wanted, error);
    HeldSandbox *sandbox = base ? create_from(call, wanted, base, error) : NULL;
    if (sandbox && works_ahead && !shape_equal(&base->manifest.shape, &wanted->shape))
        base_start_making(wanted, false);
    return sandbox;
}

HeldSandbox *sandbox_create(const SandboxCall *call, GError **error)
{
    g_autoptr(HeldSandbox) existing = registry_hold(call->sandbox_id, NULL);
    if (existing)
        return finish_earlier(existing, call, error) ? g_steal_pointer(&existing) : NULL;
    Manifest wanted;
    if (!call->source.snapshot_id) {
        if (!describe_image(call, &wanted, error))
            return NULL;
        return call->source.is_cold ? create_from(call, &wanted, NULL, error)
                                    : create_from_image(call, &wanted, error);
    }
    g_autoptr(Snapshot) source = sandbox_find_source(call, error);
    return source ? create_from(call, &source->manifest, source, error) : NULL;
}

static void forget(HeldSandbox *sandbox)
{
    Vm *vm = g_steal_pointer(&sandbox->vm);
    sandbox_drop_vm(sandbox);
    sandbox_set_snapshot(sandbox, NULL);
    sandbox->state = STATE_DELETED;
    registry_publish(sandbox);
    housekeeping_reap(vm);
}

bool sandbox_delete(HeldSandbox *sandbox, GError **error)
{
    /* The api has stored the delete, and repeats it if a power cut brings the folder back. */
    if (!storage_discard_lazily(sandbox->folder, error))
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
