#pragma once

#include "client/client.h"

/* Notes what the sandbox has been denied since `start`, a monotonic time, with the option that
 * would allow each. With `can_update`, that is an option of `space update`. */
void denials_report(Client *client, const char *sandbox_id, int64_t start, bool can_update);
