#pragma once

#include "base/clock.h"
#include "base/error.h"

/* Runs `run(data)` on a detached thread. On failure `data` is still the caller's. */
bool thread_start(const char *name, GThreadFunc run, void *data, GError **error);

/* Work that goes on beside the caller's, on a new thread. */
typedef struct Errand Errand;
Errand *errand_start(bool (*run)(void *data, GError **error), void *data);
/* Waits for it and frees it. Its error is dropped if `*error` is set already. */
bool errand_finish(Errand *errand, GError **error);
/* Both at once, for work that changes a thread for good, such as entering a mount namespace. */
bool thread_run_apart(bool (*run)(void *data, GError **error), void *data, GError **error);

/* Wakes one thread that waits for work. Wake-ups are remembered but not counted. Zero is ready for
 * use, in static storage. */
typedef struct {
    GMutex lock;
    GCond changed;
    bool is_sent;
} Wakeup;
void wakeup_send(Wakeup *wakeup);
/* True if one has been sent since the last call; false at the deadline. */
bool wakeup_wait(Wakeup *wakeup, Deadline deadline);
