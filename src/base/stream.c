#include "base/stream.h"

#include "base/cleanup.h"

#include <poll.h>
#include <string.h>
#include <sys/socket.h>

#define RELAY_BUFFER_SIZE 65536

struct Stream {
    int fd;
    GByteArray *unread;
    const StreamLayer *operations;
    void *layer;
};

Stream *stream_new(int fd)
{
    Stream *stream = g_new0(Stream, 1);
    stream->fd = fd;
    stream->unread = g_byte_array_new();
    return stream;
}

void stream_free(Stream *stream)
{
    if (!stream)
        return;
    if (stream->operations)
        stream->operations->free(stream->layer);
    fd_clear(&stream->fd);
    g_byte_array_unref(stream->unread);
    g_free(stream);
}

int stream_fd(const Stream *stream)
{
    return stream->fd;
}

void stream_set_layer(Stream *stream, const StreamLayer *operations, void *layer)
{
    g_assert(!stream->operations && stream->unread->len == 0);
    stream->operations = operations;
    stream->layer = layer;
}

ssize_t stream_socket_result(ssize_t count, short events, short *ret_wait, GError **error)
{
    if (count < 0 && (errno == EAGAIN || errno == EINTR))
        *ret_wait = events;
    else if (count < 0)
        error_set(error, ERROR_CLOSED, "the connection broke: %s", g_strerror(errno));
    return count;
}

ssize_t stream_try_read(Stream *stream, void *buffer, size_t size, short *ret_wait, GError **error)
{
    *ret_wait = 0;
    if (stream->unread->len > 0) {
        size_t count = MIN(size, stream->unread->len);
        memcpy(buffer, stream->unread->data, count);
        g_byte_array_remove_range(stream->unread, 0, (guint)count);
        return (ssize_t)count;
    }
    if (stream->operations)
        return stream->operations->read(stream->layer, buffer, size, ret_wait, error);
    return stream_socket_result(recv(stream->fd, buffer, size, MSG_DONTWAIT), POLLIN, ret_wait,
                                error);
}

ssize_t stream_try_write(Stream *stream, const void *data, size_t size, short *ret_wait,
                         GError **error)
{
    *ret_wait = 0;
    if (stream->operations)
        return stream->operations->write(stream->layer, data, size, ret_wait, error);
    return stream_socket_result(send(stream->fd, data, size, MSG_DONTWAIT | MSG_NOSIGNAL), POLLOUT,
                                ret_wait, error);
}

static bool wait_for(Stream *stream, short events, Deadline deadline, GError **error)
{
    int ready = deadline_wait_fd(deadline, stream->fd, events);
    if (ready < 0)
        return fail_errno(error, "poll");
    return ready > 0 || fail(error, ERROR_TIMEOUT, "timed out waiting for the peer");
}

ssize_t stream_read(Stream *stream, void *buffer, size_t size, Deadline deadline, GError **error)
{
    for (;;) {
        short wait = 0;
        ssize_t count = stream_try_read(stream, buffer, size, &wait, error);
        if (count >= 0 || !wait || !wait_for(stream, wait, deadline, error))
            return count;
    }
}

bool stream_read_exact(Stream *stream, void *buffer, size_t size, Deadline deadline, GError **error)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = stream_read(stream, (char *)buffer + done, size - done, deadline, error);
        if (count <= 0)
            return count == 0 && fail(error, ERROR_CLOSED, "the peer closed the connection");
        done += (size_t)count;
    }
    return true;
}

void stream_unread(Stream *stream, const void *data, size_t size)
{
    g_byte_array_prepend(stream->unread, data, (guint)size);
}

bool stream_has_pending(const Stream *stream)
{
    return stream->unread->len > 0 ||
           (stream->operations && stream->operations->has_pending(stream->layer));
}

bool stream_write(Stream *stream, const void *data, size_t size, Deadline deadline, GError **error)
{
    for (size_t done = 0; done < size;) {
        short wait = 0;
        ssize_t count =
            stream_try_write(stream, (const char *)data + done, size - done, &wait, error);
        if (count >= 0)
            done += (size_t)count;
        else if (!wait || !wait_for(stream, wait, deadline, error))
            return false;
    }
    return true;
}

void stream_end_writing(Stream *stream)
{
    if (stream->operations)
        stream->operations->end_writing(stream->layer);
    shutdown(stream->fd, SHUT_WR);
}

void stream_abort(Stream *stream)
{
    shutdown(stream->fd, SHUT_RDWR);
}

/* One direction of a relay. */
typedef struct {
    Stream *from, *to;
    char *buffer;
    size_t start, end;
    bool is_done;
} Flow;

/* Makes one step. Sets *ret_wait to what the next one needs, with fd -1 if it needs nothing. */
static bool flow_step(Flow *flow, struct pollfd *ret_wait, GError **error)
{
    *ret_wait = (struct pollfd){.fd = -1};
    if (flow->is_done)
        return true;
    bool is_reading = flow->start == flow->end;
    ssize_t count =
        is_reading
            ? stream_try_read(flow->from, flow->buffer, RELAY_BUFFER_SIZE, &ret_wait->events, error)
            : stream_try_write(flow->to, flow->buffer + flow->start, flow->end - flow->start,
                               &ret_wait->events, error);
    if (count < 0) {
        ret_wait->fd = (is_reading ? flow->from : flow->to)->fd;
        return ret_wait->events != 0;
    }
    if (!is_reading) {
        flow->start += (size_t)count;
    } else if (count > 0) {
        flow->start = 0;
        flow->end = (size_t)count;
    } else {
        flow->is_done = true;
        stream_end_writing(flow->to);
    }
    return true;
}

bool stream_relay(Stream *one, Stream *other, int64_t idle_timeout, GError **error)
{
    g_autofree char *buffers = g_malloc((size_t)2 * RELAY_BUFFER_SIZE);
    Flow flows[] = {{one, other, buffers}, {other, one, buffers + RELAY_BUFFER_SIZE}};
    while (!flows[0].is_done || !flows[1].is_done) {
        struct pollfd waits[2];
        bool must_wait = true;
        for (size_t i = 0; i < 2; i++) {
            bool was_done = flows[i].is_done;
            if (!flow_step(&flows[i], &waits[i], error))
                return false;
            must_wait = must_wait && (was_done || waits[i].fd >= 0);
        }
        if (must_wait && deadline_poll(waits, 2, deadline_in(idle_timeout)) <= 0)
            return fail(error, ERROR_TIMEOUT, "the connection was idle for too long");
    }
    return true;
}
