#include "agent/connection.h"

#include "agent/system.h"

#include <poll.h>
#include <stdarg.h>
#include <string.h>
#include <sys/socket.h>

#define MESSAGE_SIZE 1024

static bool send_all(int fd, const void *data, size_t size, int flags)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = send(fd, (const char *)data + done, size - done, flags | MSG_NOSIGNAL);
        if (count < 0)
            return false;
        done += (size_t)count;
    }
    return true;
}

static bool flush(Connection *connection, int flags)
{
    FrameWriter *output = &connection->output;
    bool sent = !output->is_bad && send_all(connection->fd, output->data, output->size, flags);
    frame_writer_reset(output);
    return sent;
}

bool connection_flush(Connection *connection)
{
    return flush(connection, 0);
}

bool connection_receive(Connection *connection, Frame *ret)
{
    if (!connection_flush(connection))
        return false;
    FrameStatus status;
    while ((status = frame_buffer_next(&connection->input, ret)) == FRAME_INCOMPLETE) {
        size_t size = 0;
        void *space = frame_buffer_space(&connection->input, &size);
        ssize_t count = space ? read(connection->fd, space, size) : -1;
        if (count <= 0)
            return false;
        connection->input.end += (size_t)count;
    }
    return status == FRAME_READY;
}

bool connection_send_data(Connection *connection, const void *data, size_t size)
{
    const uint32_t header[] = {(uint32_t)size, FRAME_DATA};
    return flush(connection, MSG_MORE) &&
           send_all(connection->fd, header, sizeof header, size ? MSG_MORE : 0) &&
           send_all(connection->fd, data, size, 0);
}

bool connection_await(const Connection *connection, int fd, short events)
{
    struct pollfd waits[] = {{connection->fd, POLLRDHUP}, {fd, events}};
    return TEMP_FAILURE_RETRY(poll(waits, COUNT_OF(waits), -1)) > 0 && !waits[0].revents;
}

void connection_done(Connection *connection)
{
    /* MSG_MORE lets the last frames share a packet with the close. That cannot be if input is
     * unread: the close is then a reset, which drops what has not been sent. */
    char byte;
    bool has_input =
        connection->output.size > 0 && recv(connection->fd, &byte, 1, MSG_PEEK | MSG_DONTWAIT) > 0;
    flush(connection, has_input ? 0 : MSG_MORE);
    close_fd(&connection->fd);
    frame_buffer_done(&connection->input);
    frame_writer_done(&connection->output);
}

FrameWriter *reply_ok(Connection *connection)
{
    frame_begin(&connection->output, REPLY_OK);
    return &connection->output;
}

bool reply_error(Connection *connection, int error, const char *format, ...)
{
    char message[MESSAGE_SIZE + 128];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    frame_begin(&connection->output, REPLY_ERROR);
    frame_put_u32(&connection->output, (uint32_t)error);
    frame_put_string(&connection->output, message);
    return false;
}

bool reply_errno(Connection *connection, const char *format, ...)
{
    int error = errno;
    char text[MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    return reply_error(connection, error, "%s: %s", text, strerror(error));
}

bool request_is_sound(Connection *connection, const Frame *frame)
{
    return !frame->is_bad || reply_error(connection, EPROTO, "the request is malformed");
}

bool request_knows_flags(Connection *connection, uint32_t flags, uint32_t known)
{
    return !(flags & ~known) || reply_error(connection, ENOSYS, "unknown flags %#x", flags);
}

int connection_take_error(Connection *connection, char *ret_message, size_t size)
{
    FrameWriter *output = &connection->output;
    Frame reply = {.is_bad = true};
    if (!output->is_bad && output->size > FRAME_HEADER_SIZE)
        reply = (Frame){REPLY_ERROR, output->data + FRAME_HEADER_SIZE,
                        output->size - FRAME_HEADER_SIZE};
    int error = (int)frame_get_u32(&reply);
    const char *message = frame_get_string(&reply);
    snprintf(ret_message, size, "%s", reply.is_bad ? strerror(ENOMEM) : message);
    frame_writer_done(output);
    return reply.is_bad ? ENOMEM : error;
}
