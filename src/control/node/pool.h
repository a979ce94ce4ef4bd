/* The workers' warm pools, by template. */
#pragma once

#include "control/template/template.h"

/* {budget_mib, pools: [{node_id, template, shape, runtime, size, target, ready, hits, misses,
 * memory_mib}]}. `template` is null once no release has the pool's image. */
json_t *pool_list(GError **error);
/* Keeps at least `size` sandboxes of that template and shape warm on each worker that is ready.
 * Boots it if need be. */
bool pool_set(const Caller *caller, const char *template, Shape resources, int64_t size,
              GError **error);
