/* The worker's background thread: teardown that need not delay a reply, collecting what is unused,
 * and watching the host's memory and disk. */
#pragma once

#include "worker/runtime/vm.h"

/* With `collects` false it removes no snapshot. */
bool housekeeping_start(bool collects, GError **error);
/* Something may have become unused. */
void housekeeping_kick(void);
/* Kills `vm` now and frees it soon. It may be NULL. */
void housekeeping_bury(Vm *vm);
/* Returns once every VM that was handed over has been freed. */
void housekeeping_finish_burials(void);
