/* Spare VMs: namespaces, cgroups and processes that wait for their files. They serve any restore
 * of their shape, so they speed up what pools cannot: a miss, a wake, a fork. */
#pragma once

#include "worker/runtime/vm.h"

/* NULL if none fits. Either way, later spares are made to fit. */
Vm *spare_take(const Machine *machine, const Shape *shape);
/* Makes one if one is lacking. Returns true if it did. */
bool spare_refill(GError **error);
void spare_drop_all(void);
