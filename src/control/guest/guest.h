/* The one way to a sandbox's agent. The caller has checked that the client may use the sandbox. */
#pragma once

#include "control/guest/connection.h"

/* For a request that will reach the guest later. True if the sandbox runs or is on its way there,
 * if need be by a wake that this starts; else the not-running conflict. It does not wait, so it may
 * be called in a transaction. */
bool guest_admit(const Sandbox *sandbox, GuestUse use, GError **error);

/* Admits, waits for a create or wake, and connects. The sandbox counts as in use until
 * guest_close. A deleted one is ERROR_NOT_FOUND. */
Guest *guest_open(const char *sandbox_id, GuestUse use, GError **error);

/* For the thread of an operation that has made this sandbox run, but has yet to record that: its
 * guest_open does not wait for the operation. NULL ends that. */
void guest_assume_running(const char *sandbox_id);
