#pragma once

#include "base/error.h"

#include <sys/types.h>

/* Below the range that jails use, and in none that distributions hand out. */
#define API_UID ((uid_t)0x6fffff00)
#define DIALER_UID ((uid_t)0x6fffff01)

/* Makes `path` a folder that belongs to `uid` alone, with all that is in it. */
bool privileges_give_folder(const char *path, uid_t uid, GError **error);
/* Turns this process, which must have one thread, into `uid` for good. It keeps its way to the
 * state directory even if that lies below a folder that only root may enter. */
bool privileges_drop(uid_t uid, GError **error);
