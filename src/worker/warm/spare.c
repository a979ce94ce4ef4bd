#include "worker/warm/spare.h"

#include "base/cleanup.h"
#include "worker/housekeeping.h"
#include "worker/warm/pool.h"

#define SPARES_WANTED 2

static GMutex lock;
static GQueue spares = G_QUEUE_INIT;
static size_t in_the_making;
static Machine wanted_machine;
static Shape wanted_shape;

static bool fits(const Vm *vm)
{
    return machine_equal(&vm->machine, &wanted_machine) && shape_equal(&vm->shape, &wanted_shape) &&
           !jail_has_ended(vm->jail);
}

Vm *spare_take(const Machine *machine, const Shape *shape)
{
    warm_kick();
    SCOPE_LOCK(&lock);
    wanted_machine = *machine;
    wanted_shape = *shape;
    for (Vm *vm; (vm = g_queue_pop_head(&spares)); housekeeping_bury(vm))
        if (fits(vm))
            return vm;
    return NULL;
}

static bool begin_making(Machine *ret_machine, Shape *ret_shape)
{
    SCOPE_LOCK(&lock);
    if (spares.length + in_the_making >= SPARES_WANTED)
        return false;
    if (!wanted_machine.runtime) {
        wanted_machine = *machine_choose(NULL, NULL);
        wanted_shape = machine_default_shape(&wanted_machine);
    }
    *ret_machine = wanted_machine;
    *ret_shape = wanted_shape;
    in_the_making++;
    return true;
}

bool spare_refill(GError **error)
{
    Machine machine;
    Shape shape;
    if (!begin_making(&machine, &shape))
        return false;
    Vm *vm = vm_prepare(&machine, &shape, false, error);
    SCOPE_LOCK(&lock);
    in_the_making--;
    if (vm)
        g_queue_push_tail(&spares, vm);
    return vm != NULL;
}

void spare_drop_all(void)
{
    SCOPE_LOCK(&lock);
    for (Vm *vm; (vm = g_queue_pop_head(&spares));)
        housekeeping_bury(vm);
}
