/* Holds the workloads still from before a snapshot until the handshake after it. Else the children
 * of a fork would run for a moment with the same random numbers, name and stale clock. */
#pragma once

#include <stdbool.h>

/* Freezes them, calls `when_frozen`, and thaws them at freezer_release. If the host does not go on
 * to pause the guest, that is after two minutes. */
void freezer_hold(void (*when_frozen)(void *data), void *data);
void freezer_release(void);
bool freezer_is_holding(void);
