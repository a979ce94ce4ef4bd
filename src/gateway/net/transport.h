/* A socket on the loop. It wakes its task when it becomes ready, and again after each read or
 * write, as those may let other work go on. So a task is at rest only when nothing can move. */
#pragma once

#include "base/stream.h"
#include "gateway/net/loop.h"

typedef struct {
    Stream *stream;
    int64_t last_used; /* on the monotonic clock */

    Task *task;
    struct event *readable, *writable;
    bool may_have_pending; /* in the stream, unseen by the loop */
    bool is_readable, is_watched, is_full, has_peeked;
} Transport;

/* Takes `fd`. */
Transport *transport_new(int fd, Task *task);
void transport_free(Transport *transport);
/* Makes the close a reset, so that the peer cannot take it for a clean end. */
void transport_reset_on_close(const Transport *transport);

/* These return the count of bytes, which is 0 only at the end of the input. */
Progress transport_read(Transport *transport, void *buffer, size_t size, size_t *ret_count);
Progress transport_write(Transport *transport, const void *data, size_t size, size_t *ret_count);
/* PROGRESS_DONE if a byte waits to be read, and PROGRESS_FAILED if the input has ended. */
Progress transport_peek(Transport *transport);

/* Puts bytes back, to be read before all others. */
void transport_unread(Transport *transport, const void *data, size_t size);

/* For callers that use the stream themselves. After a true result the caller must read. */
bool transport_take_readable(Transport *transport);
/* Follows each read or write, with the poll() events that it left to wait for, or 0. */
void transport_note_use(Transport *transport, short wait);
