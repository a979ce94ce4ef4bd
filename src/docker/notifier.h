/* Wakes the threads that wait for a change, each of which may also watch its client. */
#pragma once

#include "http/server.h"

/* Zeros are ready for use. */
typedef struct {
    GMutex lock;
    GSList *waiters;
} Notifier;

void notifier_notify(Notifier *notifier);

/* Make one before looking at what may change: it remembers each notification from then on. */
typedef struct Waiter Waiter;
Waiter *waiter_new(Notifier *notifier, GError **error);
void waiter_free(Waiter *waiter);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Waiter, waiter_free)
/* False at the deadline, or once the client of `http`, which may be NULL, has disconnected. A
 * half-close does not count. */
bool waiter_wait(Waiter *waiter, const HttpExchange *http, Deadline deadline);
