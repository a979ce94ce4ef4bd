/* Warm pools: for a snapshot, sandboxes that are restored, exercised once and paused, so that a
 * create only claims one. None is ever reused.
 *
 * A pool's size is the larger of what the operator set and of demand. Demand rises with each miss
 * and halves every few minutes without one. Pools stay within a memory budget, refill when creates
 * leave the CPU free, and are the first to go when the host is short. */
#pragma once

#include "worker/sandbox/sandbox.h"

/* Starts the threads that refill. */
bool warm_start(GError **error);
/* Waits for them, and removes every warm sandbox and spare. */
void warm_stop(void);
/* Tells them that a spare has been taken. */
void warm_kick(void);
/* Call it every few seconds. */
void warm_tend(void);
/* Removes every warm sandbox and spare now, so that their memory is free when it returns. */
void warm_give_way(void);

/* A warm sandbox of `source`, or NULL. */
HeldSandbox *warm_take(Snapshot *source);

void warm_set_size(Snapshot *source, int64_t size);
/* The result of pool.list. */
json_t *warm_describe(void);
