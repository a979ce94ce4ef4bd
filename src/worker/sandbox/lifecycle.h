/* The changes of state that save nothing. rpc/worker_methods.h says what each does. */
#pragma once

#include "worker/sandbox/sandbox.h"

#define SYNC_TIMEOUT SECONDS(60)

bool sandbox_pause(HeldSandbox *sandbox, GError **error);
bool sandbox_wake(HeldSandbox *sandbox, GError **error);
bool sandbox_start(HeldSandbox *sandbox, GError **error);
bool sandbox_stop(HeldSandbox *sandbox, bool is_graceful, GError **error);
bool sandbox_set_cpu(HeldSandbox *sandbox, int64_t vcpu, GError **error);

/* Has a running guest write its files to the disk, then pauses it. Records nothing. One that
 * does not answer in time is paused all the same, unless `must_answer`. */
bool sandbox_quiesce(HeldSandbox *sandbox, int64_t timeout, bool must_answer, GError **error);
/* Undoes that, if the sandbox is meant to be running. */
void sandbox_carry_on(HeldSandbox *sandbox);
/* Fails with the conflict that a sandbox in its state cannot be `changed`. */
#define sandbox_refuse(...) (sandbox_set_conflict(__VA_ARGS__), false)
void sandbox_set_conflict(const LocalSandbox *sandbox, const char *changed, GError **error);
