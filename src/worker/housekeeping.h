/* A thread for teardown that need not delay a reply, and for collecting what is unused. */
#pragma once

#include "worker/runtime/vm.h"

/* With `collects` false it removes no snapshot. */
bool housekeeping_start(bool collects, GError **error);
/* Something may have become unused. */
void housekeeping_kick(void);
/* Kills `vm` now and frees it soon. It may be NULL. */
void housekeeping_reap(Vm *vm);
/* Returns once every VM that was handed over has been freed. */
void housekeeping_finish_reaping(void);
