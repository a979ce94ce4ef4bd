/* Deleting an organization.
 *
 *   active -> deleting -> deleted -> gone
 *
 * One commit ends its keys and makes it `deleting`. From then on any replica removes what it has,
 * through crashes too. Once nothing is left it is `deleted`: unlisted, with its name free. Its row
 * stays for a while, so that whatever a request in flight still adds is removed as well. Its audit
 * records and past operations go with the usual retention. */
#pragma once

#include "control/tenancy/caller.h"

/* Unless `is_forced`, one that has sandboxes, checkpoints, volumes, templates or secrets is
 * ERROR_CONFLICT. For operators. */
bool removal_begin(const Caller *caller, const char *organization_id, bool is_forced,
                   GError **error);
bool removal_start(GError **error);
