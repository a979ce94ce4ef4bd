/* A hard time to live: use does not put it off, as it does an idle policy. idle.c applies both.
 *
 * The clock starts when the sandbox first runs. It stops while a client or a policy has put the
 * sandbox to rest, and starts afresh, with at least EXPIRY_RENEWAL_MIN, when it runs again. */
#pragma once

#include "base/clock.h"
#include "control/sandbox/sandbox.h"

#define EXPIRY_RENEWAL_MIN MINUTES(5)

/* All zeros: it never expires. */
typedef struct {
    int64_t lifetime;
    SandboxState target; /* suspended, stopped or deleted */
} Expiry;

Expiry expiry_of(const Sandbox *sandbox);
/* 0 while the clock is stopped. */
int64_t expiry_time(const Sandbox *sandbox);
IdleStep expiry_step(const Sandbox *sandbox);

/* Both count from now, for a sandbox that has an expiry. The second never brings it nearer. */
bool expiry_set(const char *sandbox_id, int64_t lifetime, GError **error);
bool expiry_extend(const char *sandbox_id, int64_t lifetime, GError **error);
/* After an outage: puts off each expiry that would stop or delete, if it was set before then. */
bool expiry_postpone(int64_t set_before, int64_t delay, GError **error);

/* Inside the transactions that make the sandbox, and that record its coming to rest. */
bool expiry_insert(const char *sandbox_id, Expiry expiry, GError **error);
bool expiry_settle(const Sandbox *before, SandboxState state, const char *reason, GError **error);
