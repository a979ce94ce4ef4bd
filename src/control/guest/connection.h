/* This process's connections to guests: they are aborted when their VMM goes, and they are what
 * activity means. Activity gathers in memory, so that a request writes nothing for it. */
#pragma once

#include "base/config.h"
#include "control/guest/guest.h"

#define ACTIVITY_STORE_PERIOD SECONDS(1) /* how often activity_store is to be called */

extern const Setting activity_settings[];

/* For how long one command or connection can keep a sandbox from being idle. */
int64_t activity_cap(void);

/* Comes before the look at the sandbox's state: so either an idle action sees the hold, or the
 * holder sees that action. guest_close ends it. */
Guest *connection_begin(const char *sandbox_id, GuestUse use);
/* Takes `fd`, which leads to the VMM of `epoch`. */
void connection_attach(Guest *guest, int fd, int64_t epoch);
/* The sandbox is in `state` with `epoch`: aborts the connections that this rules out. */
void connection_end_all(const char *sandbox_id, SandboxState state, int64_t epoch,
                        const char *reason);

typedef struct {
    int64_t access_at, command_started_at, command_at;
} Activity;

/* What the store may not have yet. Read it before the sandbox's row, or with the row locked. */
Activity activity_unstored(const char *sandbox_id);
bool activity_store(GError **error);
