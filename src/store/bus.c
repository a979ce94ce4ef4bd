#include "store/bus.h"

#include "base/cleanup.h"

#include <poll.h>
#include <string.h>
#include <sys/eventfd.h>

struct Subscription {
    char *address; /* topic and key */
    int fd;
};

typedef struct {
    const char *topic;
    BusListener listen;
} Listener;

static GMutex lock;
static GTree *subscriptions; /* a set, ordered so that those of one address lie together */
static GSList *listeners;

static char *address_of(const char *topic, const char *key)
{
    return g_strconcat(topic, " ", key, NULL);
}

static int compare_subscriptions(const void *left_data, const void *right_data)
{
    const Subscription *left = left_data;
    const Subscription *right = right_data;
    int order = strcmp(left->address, right->address);
    return order ? order : left->fd - right->fd;
}

Subscription *bus_subscribe(const char *topic, const char *key, GError **error)
{
    int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (fd < 0) {
        error_set_errno(error, "cannot make an eventfd");
        return NULL;
    }
    Subscription *subscription = g_new(Subscription, 1);
    *subscription = (Subscription){address_of(topic, key), fd};
    SCOPE_LOCK(&lock);
    if (!subscriptions)
        subscriptions = g_tree_new(compare_subscriptions);
    g_tree_insert(subscriptions, subscription, NULL);
    return subscription;
}

void subscription_free(Subscription *subscription)
{
    if (!subscription)
        return;
    SCOPE_LOCK(&lock);
    g_tree_remove(subscriptions, subscription);
    fd_clear(&subscription->fd);
    g_free(subscription->address);
    g_free(subscription);
}

bool subscription_wait(Subscription *subscription, Deadline deadline)
{
    eventfd_t count = 0;
    deadline_wait_fd(deadline, subscription->fd, POLLIN);
    return eventfd_read(subscription->fd, &count) == 0;
}

int subscription_fd(const Subscription *subscription)
{
    return subscription->fd;
}

void bus_listen(const char *topic, BusListener listen)
{
    SCOPE_LOCK(&lock);
    listeners = g_slist_append(listeners, g_memdup2(&(Listener){topic, listen}, sizeof(Listener)));
}

void bus_deliver(const char *topic, const char *key)
{
    g_autofree char *address = address_of(topic, key);
    SCOPE_LOCK(&lock);
    GTreeNode *node =
        subscriptions ? g_tree_lower_bound(subscriptions, &(Subscription){address, -1}) : NULL;
    for (; node; node = g_tree_node_next(node)) {
        const Subscription *subscription = g_tree_node_key(node);
        if (!g_str_equal(subscription->address, address))
            break;
        eventfd_write(subscription->fd, 1);
    }
    for (const GSList *item = listeners; item; item = item->next) {
        const Listener *listener = item->data;
        if (g_str_equal(listener->topic, topic))
            listener->listen(key);
    }
}

void bus_deliver_all(const json_t *messages)
{
    for (size_t i = 0; i + 1 < json_array_size(messages); i += 2)
        bus_deliver(json_string_value(json_array_get(messages, i)),
                    json_string_value(json_array_get(messages, i + 1)));
}
