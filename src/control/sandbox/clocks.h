/* A sandbox's clocks, by which idle/idle.h acts: when it was last used, when it next needs a look,
 * and when it expires.
 *
 * An expiry is a limit on running time, which use does not put off. Its clock starts when the
 * sandbox first runs. It stops while a client or a policy has put the sandbox to rest, and starts
 * afresh, with at least EXPIRY_RENEWAL_MIN, when it runs again. While it is stopped the retention
 * runs, at whose end the sandbox is deleted. */
#pragma once

#include "base/clock.h"
#include "control/sandbox/sandbox.h"

/* Moves each clock on to the time given, and none back. */
bool clocks_advance(const char *sandbox_id, Activity activity, int64_t cpu_at, GError **error);
/* The same for a use that may yet be refused. Only for PostgreSQL. */
bool clocks_advance_if_running(const char *sandbox_id, int64_t access_at, int64_t command_at,
                               GError **error);
/* INT64_MAX is never. */
bool clocks_schedule_check(const char *sandbox_id, int64_t time, GError **error);
/* Rows of {id} whose look is due. Each is put off until `retry_at`, so no other process takes it.
 */
json_t *clocks_claim_checks(int64_t retry_at, GError **error);

IdleStep expiry_step(const Sandbox *sandbox);

/* Both count from now, for a sandbox that has an expiry. The second never brings it nearer. */
bool expiry_set(const char *sandbox_id, int64_t lifetime, GError **error);
bool expiry_extend(const char *sandbox_id, int64_t lifetime, GError **error);
/* For one that is at rest, it counts from now. */
bool expiry_set_retention(const char *sandbox_id, int64_t retention, GError **error);
/* After an outage: puts off each expiry that would stop or delete, if it was set before then. */
bool expiry_postpone(int64_t set_before, int64_t delay, GError **error);
