/* The one way to a sandbox's agent. The caller has checked that the client may use the sandbox. */
#pragma once

#include "base/stream.h"
#include "control/sandbox/sandbox.h"

typedef enum {
    GUEST_USE_COMMAND, /* restarts both idle clocks; wakes on `command` or `access` */
    GUEST_USE_ACCESS,  /* files, ports and the like: the access clock; wakes on `access` */
    GUEST_USE_PROBE,   /* our own look: is no activity, and wakes nothing */
} GuestUse;

/* For a request that will reach the guest later. True if the sandbox runs or is on its way there,
 * if need be by a wake that this starts; else the not-running conflict. It does not wait, so it may
 * be called in a transaction. */
bool guest_admit(const Sandbox *sandbox, GuestUse use, GError **error);

typedef struct Guest Guest;

/* Admits, waits for a create or wake, and connects. The sandbox counts as in use until
 * guest_close. A deleted one is ERROR_NOT_FOUND. */
Guest *guest_open(const char *sandbox_id, GuestUse use, GError **error);
void guest_close(Guest *guest);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Guest, guest_close)

/* Borrowed. The preamble has been sent, so frames come next. It is aborted when the VMM goes; a
 * pause only stalls it. */
Stream *guest_stream(const Guest *guest);
/* Of the VMM that it leads to: it rises with each new one. */
int64_t guest_epoch(const Guest *guest);

/* STATE_NONE while the VMM that the connection leads to is there. Else what the sandbox became:
 * suspended, stopped, failed or deleted; or running, if it has a new VMM already. */
SandboxState guest_ended_as(const Guest *guest);
/* Call it when the stream has failed or ended too soon. If the VMM is gone, replaces *error, which
 * may be unset, with ERROR_CONFLICT: a message that says why, reason=sandbox_not_running and
 * state=<state>. Returns false. */
bool guest_explain(const Guest *guest, GError **error);
