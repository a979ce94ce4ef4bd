/* A connected socket with deadlines, and room for a layer such as TLS.
 *
 * One thread may read while another writes, and stream_abort is safe from any
 * thread. A deadline that passes is ERROR_TIMEOUT; a peer that is gone is ERROR_CLOSED. */
#pragma once

#include "base/clock.h"
#include "base/error.h"

#include <sys/types.h>

typedef struct Stream Stream;

/* read and write never block. They return a count (0 from read at the end), or -1 with either
 * *ret_wait set to the poll() events to wait for, or an error. */
typedef struct {
    ssize_t (*read)(void *layer, void *buffer, size_t size, short *ret_wait, GError **error);
    ssize_t (*write)(void *layer, const void *data, size_t size, short *ret_wait, GError **error);
    bool (*has_pending)(void *layer);
    void (*end_writing)(void *layer);
    void (*free)(void *layer);
} StreamLayer;

/* Turns the count and errno of a recv or send into what those return. */
ssize_t stream_socket_result(ssize_t count, short events, short *ret_wait, GError **error);

/* Takes `fd`. */
Stream *stream_new(int fd);
void stream_free(Stream *stream);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Stream, stream_free)
int stream_fd(const Stream *stream);
/* From now on bytes pass through `layer`, which the stream owns. Nothing may be pending. */
void stream_set_layer(Stream *stream, const StreamLayer *operations, void *layer);

/* At least one byte; 0 at the end; -1 on failure. */
ssize_t stream_read(Stream *stream, void *buffer, size_t size, Deadline deadline, GError **error);
bool stream_read_exact(Stream *stream, void *buffer, size_t size, Deadline deadline,
                       GError **error);
/* Puts bytes back, to be read before all others. */
void stream_unread(Stream *stream, const void *data, size_t size);
/* True if a read would return bytes that poll() on the descriptor does not show. */
bool stream_has_pending(const Stream *stream);
bool stream_write(Stream *stream, const void *data, size_t size, Deadline deadline, GError **error);
/* These never block. They return as a StreamLayer's read and write do. */
ssize_t stream_try_read(Stream *stream, void *buffer, size_t size, short *ret_wait, GError **error);
ssize_t stream_try_write(Stream *stream, const void *data, size_t size, short *ret_wait,
                         GError **error);

/* The peer reads the end; we can still read. */
void stream_end_writing(Stream *stream);
/* Makes every call on the stream fail or end at once. */
void stream_abort(Stream *stream);

/* Copies both ways, passing on half-closes, until both ends are done, one fails, or nothing has
 * moved for `idle_timeout`. */
bool stream_relay(Stream *one, Stream *other, int64_t idle_timeout, GError **error);
