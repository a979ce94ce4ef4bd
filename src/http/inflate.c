#include "http/inflate.h"

#include <zlib.h>

#define GZIP_WINDOW_BITS (16 + MAX_WBITS)

struct Inflater {
    HttpExchange *exchange;
    bool is_gzip;
    bool is_between_members; /* so the body may end here */
    z_stream zlib;
    unsigned char input[64 << 10];
};

Inflater *inflater_new(HttpExchange *exchange, GError **error)
{
    const char *encoding = http_header_get(exchange->request, "Content-Encoding");
    g_autofree Inflater *inflater = g_new0(Inflater, 1);
    inflater->exchange = exchange;
    inflater->is_gzip = encoding && g_ascii_strcasecmp(encoding, "identity") != 0;
    if ((inflater->is_gzip && g_ascii_strcasecmp(encoding, "gzip") != 0) ||
        http_header_count(exchange->request, "Content-Encoding") > 1)
        error_set(error, ERROR_INVALID, "the Content-Encoding must be gzip, or none");
    else if (inflater->is_gzip && inflateInit2(&inflater->zlib, GZIP_WINDOW_BITS) != Z_OK)
        error_set(error, ERROR_INTERNAL, "cannot start zlib");
    else
        return g_steal_pointer(&inflater);
    return NULL;
}

void inflater_free(Inflater *inflater)
{
    if (inflater && inflater->is_gzip)
        inflateEnd(&inflater->zlib);
    g_free(inflater);
}

/* As http_read, into the inflater's own buffer. */
static ssize_t take_input(Inflater *inflater, GError **error)
{
    ssize_t count = http_read(inflater->exchange, inflater->input, sizeof inflater->input, error);
    if (count == 0 && !inflater->is_between_members) {
        error_set(error, ERROR_INVALID, "the gzip data ends too soon");
        return -1;
    }
    inflater->zlib.next_in = inflater->input;
    inflater->zlib.avail_in = (uInt)MAX(count, 0);
    return count;
}

ssize_t inflater_read(void *buffer, size_t size, void *data, GError **error)
{
    Inflater *inflater = data;
    z_stream *zlib = &inflater->zlib;
    if (!inflater->is_gzip)
        return http_read(inflater->exchange, buffer, size, error);
    uInt room = (uInt)MIN(size, INT32_MAX);
    zlib->next_out = buffer;
    zlib->avail_out = room;
    while (zlib->avail_out == room) {
        ssize_t count = zlib->avail_in ? 1 : take_input(inflater, error);
        if (count <= 0)
            return count;
        int result = inflate(zlib, Z_NO_FLUSH);
        inflater->is_between_members = result == Z_STREAM_END;
        if ((inflater->is_between_members ? inflateReset(zlib) : result) != Z_OK) {
            error_set(error, ERROR_INVALID, "the gzip data is damaged");
            return -1;
        }
    }
    return room - zlib->avail_out;
}
