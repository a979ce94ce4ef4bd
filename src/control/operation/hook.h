/* A front end's own data about a sandbox is written by a hook, inside the transaction that stores
 * the core's change, so a crash leaves both or neither. An operation keeps its hook by name, since
 * another process may finish it. */
#pragma once

#include "control/operation/operation.h"

/* Its name is in hook.c's table. */
bool hook_run(Hook hook, const char *sandbox_id, GError **error);
