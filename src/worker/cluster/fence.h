/* Only a live worker can pause its guests when its lease ends. So a process outside the daemon
 * waits for the worker to end, however that happens, and then stops every VMM with a signal.
 * Adoption lets each go on. */
#pragma once

#include "base/error.h"

/* Ends the last worker's, which may still be at work. Comes before adoption. */
bool fence_remove(GError **error);
/* Comes after adoption, which would take it for an orphan. */
bool fence_start(GError **error);
