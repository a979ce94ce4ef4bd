#include "http/body.h"

#include <string.h>

/* Of chunk sizes, extensions and trailers in a row. */
#define MAX_OVERHEAD 16384
#define READ_ALL_STEP 65536

enum {
    BODY_DONE,
    BODY_COUNTED,
    BODY_UNTIL_CLOSE,
    CHUNK_SIZE_START,
    CHUNK_SIZE,
    CHUNK_SIZE_SPACE,
    CHUNK_EXTENSION,
    CHUNK_SIZE_LF,
    CHUNK_DATA,
    CHUNK_DATA_CR,
    CHUNK_DATA_LF,
    TRAILER_START,
    TRAILER,
    TRAILER_LF,
    LAST_LF,
    BODY_MALFORMED,
};

static HttpBody body_of_size(Stream *stream, int64_t size)
{
    if (size == HTTP_SIZE_CHUNKED)
        return (HttpBody){stream, CHUNK_SIZE_START};
    return size > 0 ? (HttpBody){stream, BODY_COUNTED, (uint64_t)size}
                    : (HttpBody){stream, BODY_DONE};
}

HttpBody http_body_of_request(Stream *stream, const HttpHead *request)
{
    return body_of_size(stream, request->body_size);
}

HttpBody http_body_until_close(Stream *stream)
{
    return (HttpBody){stream, BODY_UNTIL_CLOSE};
}

bool http_response_has_body(int status, const char *method)
{
    return status >= 200 && status != 204 && status != 304 && !g_str_equal(method, "HEAD");
}

HttpBody http_body_of_response(Stream *stream, const HttpHead *response, const char *method)
{
    if (!http_response_has_body(response->status, method))
        return body_of_size(stream, 0);
    return response->body_size == HTTP_SIZE_ABSENT ? http_body_until_close(stream)
                                                   : body_of_size(stream, response->body_size);
}

bool http_body_is_done(const HttpBody *body)
{
    return body->state == BODY_DONE;
}

bool http_body_is_counted(const HttpBody *body)
{
    return body->state == BODY_COUNTED;
}

static int after_size(char byte)
{
    if (byte == ' ' || byte == '\t')
        return CHUNK_SIZE_SPACE;
    if (byte == ';')
        return CHUNK_EXTENSION;
    return byte == '\r' ? CHUNK_SIZE_LF : BODY_MALFORMED;
}

static int in_size(HttpBody *body, char byte)
{
    int digit = g_ascii_xdigit_value(byte);
    if (digit < 0)
        return body->state == CHUNK_SIZE ? after_size(byte) : BODY_MALFORMED;
    if (body->remaining >> 56)
        return BODY_MALFORMED;
    body->remaining = body->remaining * 16 + (uint64_t)digit;
    return CHUNK_SIZE;
}

static int in_line(char byte, int within, int after)
{
    if (byte == '\r')
        return after;
    return g_ascii_iscntrl(byte) && byte != '\t' ? BODY_MALFORMED : within;
}

static int expect(char byte, char expected, int next)
{
    return byte == expected ? next : BODY_MALFORMED;
}

static int next_state(HttpBody *body, char byte)
{
    switch (body->state) {
    case CHUNK_SIZE_START:
    case CHUNK_SIZE:
        return in_size(body, byte);
    case CHUNK_SIZE_SPACE:
        return after_size(byte);
    case CHUNK_EXTENSION:
        return in_line(byte, CHUNK_EXTENSION, CHUNK_SIZE_LF);
    case CHUNK_SIZE_LF:
        return expect(byte, '\n', body->remaining ? CHUNK_DATA : TRAILER_START);
    case CHUNK_DATA_CR:
        return expect(byte, '\r', CHUNK_DATA_LF);
    case CHUNK_DATA_LF:
        return expect(byte, '\n', CHUNK_SIZE_START);
    case TRAILER_START:
        return in_line(byte, TRAILER, LAST_LF);
    case TRAILER:
        return in_line(byte, TRAILER, TRAILER_LF);
    case TRAILER_LF:
        return expect(byte, '\n', TRAILER_START);
    case LAST_LF:
        return expect(byte, '\n', BODY_DONE);
    default:
        return BODY_MALFORMED;
    }
}

/* Removes the framing in place. Returns how many bytes of data are left. */
static ssize_t decode_chunks(HttpBody *body, char *buffer, size_t size, GError **error)
{
    size_t in = 0, out = 0;
    while (in < size && body->state != BODY_DONE) {
        if (body->state == CHUNK_DATA) {
            size_t count = MIN(size - in, body->remaining);
            memmove(buffer + out, buffer + in, count);
            in += count;
            out += count;
            body->overhead = 0;
            body->remaining -= count;
            body->state = body->remaining ? CHUNK_DATA : CHUNK_DATA_CR;
            continue;
        }
        bool was_in_trailers = body->state >= TRAILER_START;
        body->state =
            ++body->overhead > MAX_OVERHEAD ? BODY_MALFORMED : next_state(body, buffer[in++]);
        if (body->trailers && body->state >= TRAILER_START && was_in_trailers)
            g_string_append_c(body->trailers, buffer[in - 1]);
        if (body->state == BODY_MALFORMED) {
            error_set(error, ERROR_PROTOCOL, "the body's chunks are malformed");
            return -1;
        }
    }
    if (in < size)
        stream_unread(body->stream, buffer + in, size - in);
    return (ssize_t)out;
}

ssize_t http_body_try_read(HttpBody *body, void *buffer, size_t size, short *ret_wait,
                           GError **error)
{
    *ret_wait = 0;
    ssize_t count = 0;
    while (count == 0 && body->state != BODY_DONE) {
        size_t wanted = body->state == BODY_COUNTED ? MIN(size, body->remaining) : size;
        count = stream_try_read(body->stream, buffer, wanted, ret_wait, error);
        if (count < 0)
            return -1;
        if (body->state == BODY_UNTIL_CLOSE) {
            body->state = count ? BODY_UNTIL_CLOSE : BODY_DONE;
        } else if (count == 0) {
            error_set(error, ERROR_CLOSED, "the connection ended in the middle of a body");
            return -1;
        } else if (body->state == BODY_COUNTED) {
            body->remaining -= (uint64_t)count;
            body->state = body->remaining ? BODY_COUNTED : BODY_DONE;
        } else {
            count = decode_chunks(body, buffer, (size_t)count, error);
        }
    }
    return count;
}

ssize_t http_body_read(HttpBody *body, void *buffer, size_t size, Deadline deadline, GError **error)
{
    for (;;) {
        short wait = 0;
        ssize_t count = http_body_try_read(body, buffer, size, &wait, error);
        if (count >= 0 || !wait)
            return count;
        if (deadline_wait_fd(deadline, stream_fd(body->stream), wait) <= 0) {
            error_set(error, ERROR_TIMEOUT, "timed out waiting for the body");
            return -1;
        }
    }
}

GBytes *http_body_read_all(HttpBody *body, size_t max_size, Deadline deadline, GError **error)
{
    g_autoptr(GString) all = g_string_new(NULL);
    for (;;) {
        if (all->len + body->remaining > max_size) {
            error_set(error, ERROR_TOO_LARGE, "the body is over %zu bytes", max_size);
            return NULL;
        }
        if (http_body_is_done(body))
            return g_string_free_to_bytes(g_steal_pointer(&all));
        size_t used = all->len;
        size_t step =
            body->state == BODY_COUNTED ? MIN(body->remaining, READ_ALL_STEP) : READ_ALL_STEP;
        g_string_set_size(all, used + step);
        ssize_t count = http_body_read(body, all->str + used, step, deadline, error);
        if (count < 0)
            return NULL;
        g_string_truncate(all, used + (size_t)count);
    }
}

void http_chunk_append(GString *out, const void *data, size_t size)
{
    char line[24];
    g_string_append_len(out, line, g_snprintf(line, sizeof line, "%zx\r\n", size));
    if (size > 0)
        g_string_append_len(out, data, (gssize)size);
    g_string_append_len(out, "\r\n", 2);
}
