/* A request from the host, served on a thread of its own. To add one, write a RequestHandler and
 * list it in requests.c. */
#pragma once

#include "wire/frame.h"
#include "wire/messages.h"

typedef struct {
    int fd; /* blocking; a handler may take it */
    FrameBuffer input;
    FrameWriter output; /* frames put here go out at the next flush, or when the handler returns */
} Connection;

/* `request` is good until the next connection_receive. */
typedef void (*RequestHandler)(Connection *connection, Frame *request);

/* Flushes, and waits for the next frame. False once the host has gone. */
bool connection_receive(Connection *connection, Frame *ret);
bool connection_flush(Connection *connection);
/* Sends a FRAME_DATA at once, without copying it. */
bool connection_send_data(Connection *connection, const void *data, size_t size);
/* Waits for poll() events on `fd`. False if the host goes first. */
bool connection_await(const Connection *connection, int fd, short events);
/* Flushes, closes and frees. */
void connection_done(Connection *connection);

/* Starts a REPLY_OK, and returns the writer for its fields. */
FrameWriter *reply_ok(Connection *connection);
/* A REPLY_ERROR of errno, with the message "<text>: <errno's text>". Returns false. */
bool reply_errno(Connection *connection, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
/* A REPLY_ERROR with just this message. Returns false. */
bool reply_error(Connection *connection, int error, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
/* Call it after reading a frame's fields. If the frame is bad, replies so and returns false. */
bool request_is_sound(Connection *connection, const Frame *frame);
/* The same for flags that this agent does not have. */
bool request_knows_flags(Connection *connection, uint32_t flags, uint32_t known);
/* For a connection with no descriptor, which only stood in to get a REPLY_ERROR: frees it, and
 * returns the errno. */
int connection_take_error(Connection *connection, char *ret_message, size_t size);
