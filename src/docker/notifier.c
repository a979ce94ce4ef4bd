#include "docker/notifier.h"

#include "base/cleanup.h"

#include <poll.h>
#include <sys/eventfd.h>

struct Waiter {
    Notifier *notifier;
    int fd;
};

void notifier_notify(Notifier *notifier)
{
    SCOPE_LOCK(&notifier->lock);
    for (const GSList *item = notifier->waiters; item; item = item->next)
        eventfd_write(((Waiter *)item->data)->fd, 1);
}

Waiter *waiter_new(Notifier *notifier, GError **error)
{
    int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (fd < 0) {
        error_set_errno(error, "eventfd");
        return NULL;
    }
    Waiter *waiter = g_new(Waiter, 1);
    *waiter = (Waiter){notifier, fd};
    SCOPE_LOCK(&notifier->lock);
    notifier->waiters = g_slist_prepend(notifier->waiters, waiter);
    return waiter;
}

void waiter_free(Waiter *waiter)
{
    if (!waiter)
        return;
    SCOPE_LOCK(&waiter->notifier->lock);
    waiter->notifier->waiters = g_slist_remove(waiter->notifier->waiters, waiter);
    close(waiter->fd);
    g_free(waiter);
}

bool waiter_wait(Waiter *waiter, const HttpExchange *http, Deadline deadline)
{
    struct pollfd watched[] = {{waiter->fd, POLLIN}, {http ? stream_fd(http->stream) : -1, 0}};
    eventfd_t count = 0;
    return deadline_poll(watched, G_N_ELEMENTS(watched), deadline) > 0 && !watched[1].revents &&
           eventfd_read(waiter->fd, &count) == 0;
}
