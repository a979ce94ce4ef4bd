/* Making a sandbox's row, for a create and for a fork. */
#pragma once

#include "base/config.h"
#include "control/operation/lifecycle.h"
#include "control/tenancy/quota.h"

extern const Setting create_settings[];

/* ERROR_QUOTA unless the organization may have `count` more sandboxes. Inside a transaction. */
bool create_check_quota(const char *organization_id, int64_t count, Quotas *ret, GError **error);

/* Inserts the row and queues its create, inside a transaction. `draft` has the id, the owner and
 * the spec, whose network policy is in its normal form; `options` has the release; and `quotas`
 * come from create_check_quota. */
Operation *create_enqueue(Sandbox draft, const CreateOptions *options, const Quotas *quotas,
                          GError **error);
