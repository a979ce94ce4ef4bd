#include "agent/process/readers.h"

#include "agent/freezer.h"
#include "agent/system.h"

#include <sys/socket.h>

/* What a restore can lose on the way to the host is this and the socket's buffer. Both must stay
 * well within the kept output, which the stream resumes from. */
#define LAG_MAX ((uint64_t)2 * CHUNK_SIZE_MAX)
#define SOCKET_BUFFER_SIZE (256 << 10)
/* How long the reader that a restore has cut off may take to come back and miss nothing. */
#define HOLD_MS 10000

uint64_t readers_put_started(const Process *process, uint64_t offset, FrameWriter *writer)
{
    const Output *output = &process->output;
    if (offset == OFFSET_LATEST)
        offset = output->end;
    else if (offset < output->start || offset > output->end)
        offset = output->start;
    frame_begin(writer, REPLY_STARTED);
    frame_put_string(writer, process->id);
    frame_put_u32(writer, (uint32_t)process->child.pid);
    frame_put_u32(writer, process->flags);
    frame_put_u64(writer, offset);
    return offset;
}

static void pin_output(Process *process)
{
    process->output.pinned = UINT64_MAX;
    for (size_t i = 0; i < process->reader_count; i++)
        if (process->readers[i]->offset < process->output.pinned)
            process->output.pinned = process->readers[i]->offset;
}

bool readers_add(Process *process, Connection *connection, uint64_t offset, uint32_t flags)
{
    if (process->reader_count == PROCESS_READERS_MAX)
        return reply_error(connection, EAGAIN, "the process has %d readers already",
                           PROCESS_READERS_MAX);
    Reader *reader = calloc(1, sizeof *reader);
    if (!reader)
        return reply_errno(connection, "cannot attach");
    reader->fd = take_fd(&connection->fd);
    reader->offset = readers_put_started(process, offset, &reader->frames);
    reader->last_offset = flags & ATTACH_NO_FOLLOW ? process->output.end : UINT64_MAX;
    setsockopt(reader->fd, SOL_SOCKET, SO_SNDBUF, &(int){SOCKET_BUFFER_SIZE}, sizeof(int));
    process->readers[process->reader_count++] = reader;
    process->hold_until_ms = 0;
    pin_output(process);
    return true;
}

void readers_await(Process *process)
{
    process->hold_until_ms = monotonic_ms() + HOLD_MS;
}

/* A restore ends a reader by the handshake's SOCK_DESTROY, or before it by the host's reset. */
static void remove_reader(Process *process, size_t index, int error)
{
    if (error == ECONNABORTED || (error && freezer_is_holding()))
        readers_await(process);
    Reader *reader = process->readers[index];
    process->readers[index] = process->readers[--process->reader_count];
    close_fd(&reader->fd);
    frame_writer_done(&reader->frames);
    free(reader);
}

static void add_frames(Process *process, Reader *reader)
{
    reader->offset = output_put_frames(&process->output, reader->offset, &reader->frames);
    if (process_has_ended(process) && reader->offset == process->output.end) {
        frame_begin(&reader->frames, REPLY_EXITED);
        process_exit_put(&reader->frames, &process->exit);
        process->was_exit_read = reader->is_finishing = true;
    } else if (!process_has_ended(process) && reader->offset >= reader->last_offset) {
        frame_begin(&reader->frames, REPLY_OK);
        reader->is_finishing = true;
    }
}

/* False when the reader is done, with errno 0, or broken. */
static bool send_frames(Process *process, Reader *reader)
{
    FrameWriter *frames = &reader->frames;
    for (;;) {
        if (reader->sent == 0 && !reader->is_finishing)
            add_frames(process, reader);
        if (frames->is_bad)
            return fail_with(ENOMEM);
        if (frames->size == 0)
            return !reader->is_finishing || fail_with(0);
        /* MSG_MORE lets the last frames share a packet with the close. */
        ssize_t count = send(reader->fd, frames->data + reader->sent, frames->size - reader->sent,
                             MSG_DONTWAIT | MSG_NOSIGNAL | (reader->is_finishing ? MSG_MORE : 0));
        if (count < 0)
            return errno == EAGAIN;
        reader->sent += (size_t)count;
        if (reader->sent < frames->size)
            return true;
        frame_writer_reset(frames);
        reader->sent = 0;
    }
}

void readers_send(Process *process)
{
    for (size_t i = process->reader_count; i-- > 0;)
        if (!send_frames(process, process->readers[i]))
            remove_reader(process, i, errno);
    pin_output(process);
}

size_t readers_prepare_poll(const Process *process, struct pollfd *ret_waits)
{
    for (size_t i = 0; i < process->reader_count; i++) {
        const Reader *reader = process->readers[i];
        ret_waits[i] = (struct pollfd){reader->fd, POLLRDHUP | (reader->frames.size ? POLLOUT : 0)};
    }
    return process->reader_count;
}

/* Readers that came during the poll are at the end, so the indexes still fit. */
void readers_handle_poll(Process *process, const struct pollfd *waits, size_t count)
{
    for (size_t i = count; i-- > 0;) {
        if (!(waits[i].revents & ~POLLOUT))
            continue;
        int error = 0;
        getsockopt(waits[i].fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error});
        remove_reader(process, i, error);
    }
    pin_output(process);
}

bool readers_want_more(const Process *process)
{
    const Output *output = &process->output;
    /* One more read, and what the two pipes hold at the exit, must still fit. */
    if (process->hold_until_ms &&
        output->end - output->start >= PROCESS_OUTPUT_MAX - (size_t)4 * CHUNK_SIZE_MAX)
        return false;
    return output->pinned == UINT64_MAX || output->end - output->pinned < LAG_MAX;
}
