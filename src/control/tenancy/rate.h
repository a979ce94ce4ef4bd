/* An organization's request rate, over all replicas.
 *
 * Each request books its share of a second, and bookings may reach a second ahead. A replica
 * decides from its own memory, and every tenth of a second tells the others on the bus what it has
 * booked. What they have admitted meanwhile becomes a debt that later requests wait out, so the
 * rate is exact over time, and a burst is at most a second's worth on each replica. */
#pragma once

#include "base/error.h"

#include <stdint.h>

/* After replica_join. */
bool rate_start(GError **error);
/* Counts a request, or is ERROR_RATE_LIMITED. It never waits for the store. */
bool rate_admit(const char *organization_id, int64_t requests_per_second, GError **error);
