/* The frames that follow the preamble of a request; messages.h lists them.
 *
 * A frame is a 32-bit payload size, a 32-bit type and the payload, which is a run of fields:
 *
 *   u32, u64   little-endian
 *   string     a u32 size, that many bytes with no NUL among them, and a NUL
 *   strings    a u32 count and that many strings
 *   rest       all the bytes that are left */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define FRAME_HEADER_SIZE 8
#define FRAME_PAYLOAD_MAX ((size_t)1 << 20)
#define FRAME_LONG_PAYLOAD_MAX ((size_t)8 << 20) /* of one that goes in a REQUEST_LONG */

/* A received frame, and the one cursor through which it is read. A field that is not all there
 * sets `is_bad` and reads as 0 or "", so read every field first and then check once. */
typedef struct {
    uint32_t type;
    const uint8_t *unread;
    size_t unread_size;
    bool is_bad;
} Frame;

uint32_t frame_get_u32(Frame *frame);
uint64_t frame_get_u64(Frame *frame);
/* A u32; a larger one makes the frame bad. */
uint32_t frame_get_at_most(Frame *frame, uint32_t max);
/* These point into the frame. */
const char *frame_get_string(Frame *frame);
const void *frame_get_rest(Frame *frame, size_t *ret_size);
/* A NULL-terminated array for free(). NULL, and `is_bad`, past `max_count`. */
const char **frame_get_strings(Frame *frame, size_t max_count);

/* Of a NULL-terminated array, or NULL. */
size_t strings_count(const char *const *texts);

/* Frames being built, one after another. Starts as {0}. A lack of memory or an oversized frame
 * sets `is_bad`, so check once before sending. */
typedef struct {
    uint8_t *data;
    size_t size, capacity;
    size_t frame_start;
    bool is_long; /* FRAME_LONG_PAYLOAD_MAX applies */
    bool is_bad;
} FrameWriter;

void frame_begin(FrameWriter *writer, uint32_t type);
void frame_put_u32(FrameWriter *writer, uint32_t value);
void frame_put_u64(FrameWriter *writer, uint64_t value);
/* NULL is written as empty. */
void frame_put_string(FrameWriter *writer, const char *text);
void frame_put_strings(FrameWriter *writer, const char *const *texts);
void frame_put_rest(FrameWriter *writer, const void *data, size_t size);
/* Forgets the frames and keeps the memory. */
void frame_writer_reset(FrameWriter *writer);
void frame_writer_done(FrameWriter *writer);

/* Received bytes that wait to become frames. Starts as {0}. */
typedef struct {
    uint8_t *data;
    size_t start, end, capacity;
} FrameBuffer;

typedef enum {
    FRAME_READY,
    FRAME_INCOMPLETE,
    FRAME_OVERSIZED,
} FrameStatus;

/* Takes the next frame, which is good until frame_buffer_space. */
FrameStatus frame_buffer_next(FrameBuffer *buffer, Frame *ret);
/* Where to put more bytes after FRAME_INCOMPLETE; then add their count to `end`. NULL if there is
 * no memory. */
void *frame_buffer_space(FrameBuffer *buffer, size_t *ret_size);
void frame_buffer_done(FrameBuffer *buffer);
