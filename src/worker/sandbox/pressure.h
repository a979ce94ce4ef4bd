/* Watches the host's memory and disk. Neither can signal that a given amount is left, so both are
 * polled.
 *
 * Below the memory headroom, warm pools go first, and then the api is asked to suspend idle
 * sandboxes. Guests' disks are sparse, so admission alone cannot keep them out of the disk that is
 * reserved for suspends. Once only the reserve is free, a sandbox that goes on taking space is
 * suspended: that loses nothing, whereas a full pool would fail every guest's writes. */
#pragma once

#include "base/error.h"

bool pressure_start(GError **error);
