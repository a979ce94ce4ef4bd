/* Locks for long work, such as a sandbox's operations: a key has one holder among all threads of
 * all replicas. Between replicas a claim is a row that lasts while its holder's lease does. On
 * SQLite it is only in memory. */
#pragma once

#include "base/clock.h"
#include "base/error.h"

typedef struct Claim Claim;

/* `key` is an id of ours. ERROR_CONFLICT if another still has it at the deadline. */
Claim *claim_take(const char *key, Deadline deadline, GError **error);
/* For a key that is new in the thread's transaction, which must be durable: no other replica can
 * take it, and this one's next claim_take costs nothing. If none comes soon, the reservation
 * lapses. */
bool claim_reserve(const char *key, GError **error);
bool claim_is_reserved(const char *key);
void claim_free(Claim *claim);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Claim, claim_free)

/* For replica.c. From now on each claim is a row of that replica. */
void claims_share(const char *replica_id);
/* Removes this replica's rows that a lost connection has left behind. */
bool claims_drop_stale(GError **error);
