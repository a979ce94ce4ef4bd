/* Which checkpoints were made through E2B's API. Deleting by name reaches no others. */
#pragma once

#include "control/operation/lifecycle.h"

/* As lifecycle_checkpoint. */
Operation *e2b_snapshot_take(const Sandbox *sandbox, const char *name, bool is_disk_only,
                             GError **error);
bool e2b_snapshot_is_ours(const char *snapshot_id, bool *ret, GError **error);
