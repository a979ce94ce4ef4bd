/* What node.watch tells its callers. */
#pragma once

#include "base/json.h"

/* Takes `event`. */
void events_publish(json_t *event);

/* A queue of json_t, which gets all that is published from now on. */
typedef GAsyncQueue Subscription;
Subscription *events_subscribe(void);
void events_unsubscribe(Subscription *subscription);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Subscription, events_unsubscribe)
