#include "worker/sandbox/events.h"

#include "base/cleanup.h"

static GMutex lock;
static GSList *subscriptions;

void events_publish(json_t *event)
{
    SCOPE_LOCK(&lock);
    for (GSList *item = subscriptions; item; item = item->next)
        g_async_queue_push(item->data, json_deep_copy(event));
    json_decref(event);
}

static void free_event(void *event)
{
    json_decref(event);
}

Subscription *events_subscribe(void)
{
    SCOPE_LOCK(&lock);
    subscriptions = g_slist_prepend(subscriptions, g_async_queue_new_full(free_event));
    return subscriptions->data;
}

void events_unsubscribe(Subscription *subscription)
{
    SCOPE_LOCK(&lock);
    subscriptions = g_slist_remove(subscriptions, subscription);
    g_async_queue_unref(subscription);
}
