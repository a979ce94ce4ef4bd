/* Keeps guests out of the disk that is reserved for suspends. Their disks are sparse, so admission
 * alone cannot. Once only the reserve is free, a sandbox that goes on taking space is suspended:
 * that loses nothing, whereas a full pool would fail every guest's writes. */
#pragma once

#include "base/error.h"

bool disk_guard_start(GError **error);
