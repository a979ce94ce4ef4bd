/* The record is written last, so a resize that a crash cut short is done again when it is repeated.
 * The VM's limits rise before the guest uses more, and fall after it has ceased to. */
#include "worker/sandbox/resize.h"

#include "base/file.h"
#include "base/log.h"
#include "worker/runtime/agent_link.h"
#include "worker/runtime/hardware.h"
#include "worker/sandbox/launch.h"
#include "worker/sandbox/lifecycle.h"
#include "worker/sandbox/record.h"
#include "worker/sandbox/save.h"

#include <sys/stat.h>

/* What a VMM may hold of its own and of memory that its guest has given up: a part of its overhead.
 */
#define LEFTOVER_MAX MIB(160)
#define REMEDY "Stop the sandbox, change it, and start it"

static bool record_shape(HeldSandbox *sandbox, Shape shape, GError **error)
{
    return record_commit_shape(sandbox, sandbox->state, sandbox->snapshot, shape, error);
}

/* More than the record says, if a crash has cut a resize short. The filesystem may use it all. */
static int64_t actual_disk_mib(const LocalSandbox *sandbox)
{
    g_autofree char *disk = path_join(sandbox->folder, "disk");
    struct stat status;
    return stat(disk, &status) == 0 ? status.st_size / MIB(1) : 0;
}

static bool resize_stopped(HeldSandbox *sandbox, Shape shape, GError **error)
{
    g_autofree char *disk = path_join(sandbox->folder, "disk");
    if (truncate(disk, MIB(shape.disk_mib)) < 0)
        return fail_errno(error, "cannot size the disk");
    return file_sync(disk, error) && record_shape(sandbox, shape, error);
}

static bool check_hardware(const LocalSandbox *sandbox, Shape shape, GError **error)
{
    const Vm *vm = sandbox->vm;
    if (!vm->is_resizable)
        return fail(error, ERROR_PRECONDITION,
                    "its guest was booted by an earlier version. " REMEDY);
    Shape floor = hardware_floor(&vm->machine, vm->ceiling);
    return (shape.memory_mib >= floor.memory_mib && shape.memory_mib <= vm->ceiling.memory_mib) ||
           fail(error, ERROR_PRECONDITION,
                "while it runs, its memory can be from %" PRId64 " to %" PRId64 " MiB. " REMEDY,
                floor.memory_mib, vm->ceiling.memory_mib);
}

/* A disk that has grown stays so whatever the guest says, since the filesystem may use a part. */
static bool grow(HeldSandbox *sandbox, Shape shape, GError **error)
{
    Shape before = sandbox->shape;
    if (!launch_admit_memory(sandbox, shape.memory_mib, error))
        return false;
    int64_t cpu_quota = shape.vcpu == before.vcpu ? sandbox->cpu_quota : shape.vcpu;
    bool has_room =
        vm_set_limits(sandbox->vm, shape, cpu_quota, error) &&
        (shape.disk_mib == before.disk_mib || vm_grow_disk(sandbox->vm, shape.disk_mib, error));
    if (has_room && agent_resize(sandbox->vm, before, shape, error)) {
        sandbox_end_phase(sandbox, "resize");
        return record_shape(sandbox, shape, error);
    }
    before.disk_mib = vm_disk_mib(sandbox->vm) == shape.disk_mib ? shape.disk_mib : before.disk_mib;
    vm_set_limits(sandbox->vm, before, sandbox->cpu_quota, NULL);
    launch_admit_memory(sandbox, before.memory_mib, NULL);
    record_shape(sandbox, before, NULL);
    return false;
}

/* A guest tells no VMM of the blocks that it takes offline. If its VMM may hold much of them, the
 * guest moves to a new one. */
static bool shrink_memory(HeldSandbox *sandbox, Shape shape, GError **error)
{
    Shape before = sandbox->shape;
    if (!agent_resize(sandbox->vm, before, shape, error))
        return false;
    sandbox_end_phase(sandbox, "resize");
    if (cgroup_private_memory(sandbox->vm->jail->name) <= LEFTOVER_MAX &&
        vm_set_limits(sandbox->vm, shape, sandbox->cpu_quota, NULL))
        return launch_admit_memory(sandbox, shape.memory_mib, error) &&
               record_shape(sandbox, shape, error);
    if (sandbox_suspend_as(sandbox, shape, error))
        return sandbox_wake(sandbox, error);
    g_autoptr(GError) problem = NULL;
    if (sandbox->state == STATE_RUNNING && !agent_resize(sandbox->vm, shape, before, &problem))
        log_warning("%s did not take its memory back: %s", sandbox->id, problem->message);
    return false;
}

bool sandbox_resize(HeldSandbox *sandbox, Shape wanted, GError **error)
{
    Shape shape = shape_fill(wanted, sandbox->shape);
    if (shape_equal(&shape, &sandbox->shape))
        return true;
    if (shape.disk_mib < sandbox->shape.disk_mib)
        return fail_field(error, "resources.disk_mib",
                          "its disk has %" PRId64 " MiB, and cannot shrink",
                          sandbox->shape.disk_mib);
    int64_t actual_mib = actual_disk_mib(sandbox);
    shape.disk_mib = MAX(shape.disk_mib, actual_mib);
    if (sandbox->state == STATE_STOPPED)
        return resize_stopped(sandbox, shape, error);
    if (sandbox->state != STATE_RUNNING)
        return sandbox_refuse(sandbox, "resized; wake it first", error);
    if (!check_hardware(sandbox, shape, error))
        return false;
    Shape smaller = sandbox->shape;
    smaller.memory_mib = shape.memory_mib;
    if (shape.memory_mib < sandbox->shape.memory_mib && !shrink_memory(sandbox, smaller, error))
        return false;
    return shape_equal(&shape, &sandbox->shape) || grow(sandbox, shape, error);
}
