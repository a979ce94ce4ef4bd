#include "gateway/net/transport.h"

#include <event2/event.h>
#include <poll.h>
#include <sys/socket.h>

/* A socket stays watched between reads, which saves two system calls for each. Only one that is
 * reported twice with no read between is left alone until its task wants more. */
static void on_readable(G_GNUC_UNUSED int fd, G_GNUC_UNUSED short kinds, void *data)
{
    Transport *transport = data;
    if (transport->is_readable) {
        event_del(transport->readable);
        transport->is_watched = false;
    }
    transport->is_readable = true;
    task_wake(transport->task);
}

static void on_writable(G_GNUC_UNUSED int fd, G_GNUC_UNUSED short kinds, void *data)
{
    Transport *transport = data;
    transport->is_full = false;
    transport->is_readable = true; /* TLS may have had to write in order to read */
    task_wake(transport->task);
}

Transport *transport_new(int fd, Task *task)
{
    Transport *transport = g_new(Transport, 1);
    *transport = (Transport){stream_new(fd),
                             g_get_monotonic_time(),
                             task,
                             loop_new_event(fd, EV_READ | EV_PERSIST, on_readable, transport),
                             loop_new_event(fd, EV_WRITE, on_writable, transport),
                             .is_readable = true};
    return transport;
}

void transport_free(Transport *transport)
{
    if (!transport)
        return;
    event_free(transport->readable);
    event_free(transport->writable);
    stream_free(transport->stream);
    g_free(transport);
}

void transport_reset_on_close(const Transport *transport)
{
    if (transport)
        setsockopt(stream_fd(transport->stream), SOL_SOCKET, SO_LINGER, &(struct linger){1, 0},
                   sizeof(struct linger));
}

bool transport_take_readable(Transport *transport)
{
    if (!transport->is_readable) {
        transport->may_have_pending =
            transport->may_have_pending && stream_has_pending(transport->stream);
        if (!transport->may_have_pending)
            return false;
    }
    transport->may_have_pending = true;
    if (!transport->is_watched)
        event_add(transport->readable, NULL);
    transport->is_watched = true;
    transport->is_readable = transport->has_peeked = false;
    return true;
}

void transport_note_use(Transport *transport, short wait)
{
    if (wait == POLLOUT) {
        transport->is_full = true;
        event_add(transport->writable, NULL);
    }
    transport->last_used = g_get_monotonic_time();
    task_wake(transport->task);
}

static Progress finish_use(Transport *transport, ssize_t count, short wait, size_t *ret_count)
{
    transport_note_use(transport, wait);
    *ret_count = (size_t)MAX(count, 0);
    return wait ? PROGRESS_WAITING : progress_of(count >= 0);
}

Progress transport_read(Transport *transport, void *buffer, size_t size, size_t *ret_count)
{
    if (!transport_take_readable(transport))
        return PROGRESS_WAITING;
    short wait = 0;
    ssize_t count = stream_try_read(transport->stream, buffer, size, &wait, NULL);
    return finish_use(transport, count, wait, ret_count);
}

Progress transport_write(Transport *transport, const void *data, size_t size, size_t *ret_count)
{
    if (transport->is_full)
        return PROGRESS_WAITING;
    short wait = 0;
    ssize_t count = stream_try_write(transport->stream, data, size, &wait, NULL);
    return finish_use(transport, count, wait, ret_count);
}

void transport_unread(Transport *transport, const void *data, size_t size)
{
    stream_unread(transport->stream, data, size);
    transport->may_have_pending = true;
}

Progress transport_peek(Transport *transport)
{
    char byte = 0;
    size_t count = 0;
    if (transport->has_peeked)
        return PROGRESS_DONE;
    Progress progress = transport_read(transport, &byte, 1, &count);
    if (progress != PROGRESS_DONE)
        return progress;
    transport_unread(transport, &byte, count);
    transport->has_peeked = count > 0;
    return progress_of(count > 0);
}
