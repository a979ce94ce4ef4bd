/* Making a sandbox's row, for a create and for a fork. */
#pragma once

#include "base/config.h"
#include "control/operation/lifecycle.h"

extern const Setting create_settings[];

/* ERROR_QUOTA unless the organization may have `count` more sandboxes. Inside a transaction. */
bool create_check_quota(const char *organization_id, int64_t count, GError **error);

typedef struct {
    const char *id, *organization_id, *user_id;
    const SandboxSpec *spec; /* with its release, and any network policy in its normal form */
} NewSandbox;

/* Inserts the row and queues its create. Inside a transaction. */
Operation *create_enqueue(const NewSandbox *sandbox, GError **error);
