/* Warm pools: for a snapshot, sandboxes that are restored, exercised once and paused, so that a
 * create only claims one. Spare VMs are namespaces, cgroups and processes that wait for their
 * files. They serve any restore of their ceiling, so they speed up a miss, a wake and a fork. Their
 * count follows demand as a pool's does.
 *
 *   filling --> ready --> taken (see claim.h)
 *      |          |
 *      +----------+--> scrapped: it failed, is surplus, or the host is short of memory
 *
 * - A warm sandbox serves one caller. None returns to a pool.
 * - It is neither in the registry nor admitted.
 * - Its id has WARM_PREFIX, so the next worker discards one that a crash has left.
 * - A pool fills to its target: the larger of the operator's size and of demand. Demand rises with
 *   each miss, and halves every few minutes without one. Its last sandbox stays while it is in use.
 * - Creates that need the gateway's root have a pool of their own beside the plain one, which only
 *   demand fills. They fall back on the plain one. No other create gets a guest with the root.
 * - A sandbox is begun only if the ready and filling ones of all pools stay within the budget.
 * - A pool keeps its snapshot, and is freed only when its target is 0 and none is filling.
 * - One lock guards pools and spares. No VM is started or waited for under it. */
#pragma once

#include "worker/sandbox/sandbox.h"

/* How sandboxes are made and ended. That code lies above the pools, since it takes from them. */
typedef struct {
    /* A reference to a paused sandbox. *ret_cost is its private memory, in bytes. */
    LocalSandbox *(*make)(Snapshot *source, GBytes *trust, int64_t *ret_cost, GError **error);
    void (*scrap)(HeldSandbox *sandbox);
} WarmFactory;

/* Starts the threads that refill, which they do when creates leave the CPU free. */
bool warm_start(const WarmFactory *factory, GError **error);
/* Waits for them, and removes every warm sandbox and spare. */
void warm_stop(void);
/* Call it every few seconds. */
void warm_tend(void);
/* Removes every warm sandbox and spare now, so that their memory is free when it returns. */
void warm_give_way(void);

/* A warm sandbox of `source`, or NULL. */
HeldSandbox *warm_take(Snapshot *source, TrustOffer trust);
/* NULL if none fits. Either way, later spares are made to fit. */
Vm *spare_take(const Machine *machine, const Shape *ceiling);

void warm_set_size(Snapshot *source, int64_t size);
/* The result of pool.list. */
json_t *warm_describe(void);
