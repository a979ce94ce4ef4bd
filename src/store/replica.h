/* This process as one of those that share a PostgreSQL database. Each renews a lease. The others
 * remove one whose lease has run out, which frees its claims; from then on it can write nothing,
 * and it ends as soon as it finds out. On SQLite none of this is needed, and these do nothing. */
#pragma once

#include "base/config.h"

extern const Setting replica_settings[];

/* Comes right after the store is opened, before other threads use it. */
bool replica_join(GError **error);
/* Empty on SQLite. */
const char *replica_id(void);
/* Frees its claims at once. The process must end next. */
void replica_leave(void);
/* Waits while the lease is in doubt. Comes before acting on a claim outside the store. */
void replica_await_lease(void);
/* Runs `sweep` every few seconds on a thread of its own, to take up what others have left. */
typedef bool (*ReplicaSweep)(GError **error);
bool replica_repeat(ReplicaSweep sweep, GError **error);
