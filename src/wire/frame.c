#include "wire/frame.h"

#include <stdlib.h>
#include <string.h>

#define FIRST_CAPACITY 1024

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "integers are copied as they are");

static const uint8_t *take(Frame *frame, size_t size)
{
    frame->is_bad |= size > frame->unread_size;
    if (frame->is_bad)
        return NULL;
    const uint8_t *taken = frame->unread;
    frame->unread += size;
    frame->unread_size -= size;
    return taken;
}

static uint64_t get_integer(Frame *frame, size_t size)
{
    uint64_t value = 0;
    const uint8_t *bytes = take(frame, size);
    if (bytes)
        memcpy(&value, bytes, size);
    return value;
}

uint32_t frame_get_u32(Frame *frame)
{
    return (uint32_t)get_integer(frame, sizeof(uint32_t));
}

uint32_t frame_get_at_most(Frame *frame, uint32_t max)
{
    uint32_t value = frame_get_u32(frame);
    frame->is_bad |= value > max;
    return frame->is_bad ? 0 : value;
}

uint64_t frame_get_u64(Frame *frame)
{
    return get_integer(frame, sizeof(uint64_t));
}

const char *frame_get_string(Frame *frame)
{
    size_t length = frame_get_u32(frame);
    const char *text = (const char *)take(frame, length + 1);
    if (text && strnlen(text, length + 1) == length)
        return text;
    frame->is_bad = true;
    return "";
}

const void *frame_get_rest(Frame *frame, size_t *ret_size)
{
    *ret_size = frame->is_bad ? 0 : frame->unread_size;
    return frame->is_bad ? (const void *)"" : take(frame, *ret_size);
}

const char **frame_get_strings(Frame *frame, size_t max_count)
{
    size_t count = frame_get_u32(frame);
    const char **texts =
        count <= max_count ? (const char **)calloc(count + 1, sizeof *texts) : NULL;
    frame->is_bad |= !texts;
    for (size_t i = 0; i < count && !frame->is_bad; i++)
        texts[i] = frame_get_string(frame);
    return texts;
}

size_t strings_count(const char *const *texts)
{
    size_t count = 0;
    while (texts && texts[count])
        count++;
    return count;
}

static bool reserve(uint8_t **data, size_t *capacity, size_t needed)
{
    if (needed <= *capacity)
        return true;
    size_t larger = *capacity ? *capacity : FIRST_CAPACITY;
    while (larger < needed)
        larger *= 2;
    uint8_t *grown = realloc(*data, larger);
    if (!grown)
        return false;
    *data = grown;
    *capacity = larger;
    return true;
}

void frame_put_rest(FrameWriter *writer, const void *data, size_t size)
{
    size_t frame_size = writer->size - writer->frame_start + size;
    size_t payload_max = writer->is_long ? FRAME_LONG_PAYLOAD_MAX : FRAME_PAYLOAD_MAX;
    writer->is_bad = writer->is_bad || frame_size > FRAME_HEADER_SIZE + payload_max ||
                     !reserve(&writer->data, &writer->capacity, writer->size + size);
    if (writer->is_bad || size == 0)
        return;
    memcpy(writer->data + writer->size, data, size);
    writer->size += size;
    uint32_t payload_size = (uint32_t)(frame_size - FRAME_HEADER_SIZE);
    memcpy(writer->data + writer->frame_start, &payload_size, sizeof payload_size);
}

void frame_begin(FrameWriter *writer, uint32_t type)
{
    writer->frame_start = writer->size;
    const uint32_t header[] = {0, type};
    frame_put_rest(writer, header, sizeof header);
}

void frame_put_u32(FrameWriter *writer, uint32_t value)
{
    frame_put_rest(writer, &value, sizeof value);
}

void frame_put_u64(FrameWriter *writer, uint64_t value)
{
    frame_put_rest(writer, &value, sizeof value);
}

void frame_put_string(FrameWriter *writer, const char *text)
{
    size_t length = text ? strlen(text) : 0;
    frame_put_u32(writer, (uint32_t)length);
    frame_put_rest(writer, text ? text : "", length + 1);
}

void frame_put_strings(FrameWriter *writer, const char *const *texts)
{
    uint32_t count = (uint32_t)strings_count(texts);
    frame_put_u32(writer, count);
    for (uint32_t i = 0; i < count; i++)
        frame_put_string(writer, texts[i]);
}

void frame_writer_reset(FrameWriter *writer)
{
    *writer = (FrameWriter){.data = writer->data, .capacity = writer->capacity};
}

void frame_writer_done(FrameWriter *writer)
{
    free(writer->data);
    *writer = (FrameWriter){0};
}

/* With its header; just that while the header is incomplete. */
static size_t next_frame_size(const FrameBuffer *buffer)
{
    uint32_t payload_size = 0;
    if (buffer->end - buffer->start >= FRAME_HEADER_SIZE)
        memcpy(&payload_size, buffer->data + buffer->start, sizeof payload_size);
    return FRAME_HEADER_SIZE + (size_t)payload_size;
}

FrameStatus frame_buffer_next(FrameBuffer *buffer, Frame *ret)
{
    size_t size = next_frame_size(buffer);
    if (size > FRAME_HEADER_SIZE + FRAME_PAYLOAD_MAX)
        return FRAME_OVERSIZED;
    if (size > buffer->end - buffer->start)
        return FRAME_INCOMPLETE;
    *ret = (Frame){.unread = buffer->data + buffer->start, .unread_size = size};
    frame_get_u32(ret);
    ret->type = frame_get_u32(ret);
    buffer->start += size;
    return FRAME_READY;
}

void *frame_buffer_space(FrameBuffer *buffer, size_t *ret_size)
{
    if (buffer->start > 0) {
        buffer->end -= buffer->start;
        memmove(buffer->data, buffer->data + buffer->start, buffer->end);
        buffer->start = 0;
    }
    if (!reserve(&buffer->data, &buffer->capacity, next_frame_size(buffer)))
        return NULL;
    *ret_size = buffer->capacity - buffer->end;
    return buffer->data + buffer->end;
}

void frame_buffer_done(FrameBuffer *buffer)
{
    free(buffer->data);
    *buffer = (FrameBuffer){0};
}
