/* Keeps guests paused while the worker has no lease. Only a live worker can pause them, so a
 * process outside the daemon also waits for the worker to end, however that happens, and then stops
 * every VMM with a signal. Adoption lets each go on. */
#pragma once

#include "base/error.h"

/* Ends the last worker's process, which may still be at work. Comes before adoption. */
bool fence_remove(GError **error);
/* Starts ours. Comes after adoption, which would take it for an orphan. */
bool fence_start(GError **error);
/* Starts the thread that pauses and resumes guests as the lease ends and is renewed. */
bool fence_guard(GError **error);
/* Gives the lease up, and returns once the guests are paused. */
void fence_all(void);
