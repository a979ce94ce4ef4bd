/* A worker in a cluster runs guests only while it has a lease. Without one it holds them paused,
 * whatever their state says, since they may be started elsewhere. On one host there is no lease. */
#pragma once

#include "base/clock.h"

#include <stdbool.h>

/* From the first call on, guests need a lease. Make that one, with 0, before adoption. */
void lease_set_end(Deadline end);
/* Ends it for good. */
void lease_surrender(void);
bool lease_is_required(void);
bool lease_has_lapsed(void);
/* For one thread only. */
void lease_await_lapse(void);
