/* The clock for all that deletes by age. It stands still while no api is up, since nobody could
 * have used what would be deleted. Tokens expire by the wall clock instead.
 *
 * The store holds the spans in which some api was up; the gaps between them are outages. Each api
 * extends the last span every few seconds, or begins a new one if that span ended too long ago. So
 * a database that was unreachable or restored, a host that slept and a clock that jumped ahead are
 * outages too. An api that is late with its own beat takes the time since for an outage, so the
 * answers are safe even before the gap is stored. */
#pragma once

#include "base/clock.h"
#include "base/error.h"

/* Call it before anything below, and then every second or so. It writes only when that is due. */
bool uptime_beat(GError **error);

/* How much of the time since `time` was outage. */
int64_t uptime_lost_since(int64_t time);
/* The moment since which the service has been up for `duration` in all. */
int64_t uptime_ago(int64_t duration);
