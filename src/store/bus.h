/* Wake-ups. A message says only that something about `key` has changed in the store, so subscribe
 * first, then read the store, then wait. store_notify sends them. */
#pragma once

#include "base/clock.h"
#include "base/error.h"

typedef struct Subscription Subscription;

Subscription *bus_subscribe(const char *topic, const char *key, GError **error);
void subscription_free(Subscription *subscription);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Subscription, subscription_free)
/* True once there has been a message since the last call; false at the deadline. */
bool subscription_wait(Subscription *subscription, Deadline deadline);
/* Readable while subscription_wait would return at once, for poll(). */
int subscription_fd(const Subscription *subscription);

/* From now on calls `listen` for each message of the topic, on any thread. It must not block, nor
 * use the bus. Subscribers have the message by then. */
typedef void (*BusListener)(const char *key);
void bus_listen(const char *topic, BusListener listen);

/* For the store: hands a message to this process's subscribers and listeners. */
void bus_deliver(const char *topic, const char *key);
/* The same for an array of topics and keys by turns. */
void bus_deliver_all(const json_t *messages);
