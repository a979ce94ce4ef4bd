/* What `space init` does, and a worker at each start: the pool, the kernel, the VMMs' bundles and
 * the seed template. Only what is missing is made, and only the kernel and the seed need a network.
 */
#pragma once

#include "base/error.h"

/* With `refreshes`, fetches the kernel and builds the seed anew. Returns the seed's image. */
char *setup_host(bool refreshes, GError **error);
/* Boots the seed in its default shape, unless that has been done. */
bool setup_seed_base(const char *seed_image, GError **error);
/* True once setup_host has succeeded in this state directory. */
bool setup_is_done(void);
/* Discards the kernels and bundles that nothing needs. Call it while no VM is being made. */
void setup_collect(void);
