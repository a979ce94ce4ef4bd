/* This process's connections to guests: they are aborted when their VMM goes, and they are what
 * activity means. Activity gathers in memory, so that a request writes nothing for it. */
#pragma once

#include "base/config.h"
#include "base/stream.h"
#include "control/sandbox/sandbox.h"

#define ACTIVITY_STORE_PERIOD SECONDS(1) /* how often activity_store is to be called */

typedef enum {
    GUEST_USE_COMMAND, /* restarts both idle clocks; wakes on `command` or `access` */
    GUEST_USE_ACCESS,  /* files, ports and the like: the access clock; wakes on `access` */
    GUEST_USE_PROBE,   /* our own look: is no activity, and wakes nothing */
} GuestUse;

typedef struct Guest Guest;

void guest_close(Guest *guest);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Guest, guest_close)

/* Borrowed. The preamble has been sent, so frames come next. It is aborted when the VMM goes; a
 * pause only stalls it. */
Stream *guest_stream(const Guest *guest);
/* Of the VMM that it leads to: it rises with each new one. */
int64_t guest_epoch(const Guest *guest);

/* Call it when the stream has failed or ended too soon. If the VMM is gone, replaces *error, which
 * may be unset, with ERROR_CONFLICT: a message that says why, reason=sandbox_not_running and
 * state=<state>. Returns false. */
bool guest_explain(const Guest *guest, GError **error);

extern const Setting activity_settings[];

/* For how long one command or connection can keep a sandbox from being idle. */
int64_t activity_cap(void);

/* Comes before the look at the sandbox's state: so either an idle action sees the
 * connection, or its opener sees that action. guest_close ends it. */
Guest *connection_begin(const char *sandbox_id, GuestUse use);
/* Takes `fd`, which leads to the VMM of `epoch`. */
void connection_attach(Guest *guest, int fd, int64_t epoch);
/* The sandbox is in `state` with `epoch`: aborts the connections that this rules out. */
void connection_end_all(const char *sandbox_id, SandboxState state, int64_t epoch,
                        const char *reason);

/* What the store may not have yet. Read it before the sandbox's row, or with the row locked. */
Activity activity_unstored(const char *sandbox_id);
bool activity_store(GError **error);
