#include "model/network/gunzip.h"

#define ZLIB_CONST
#include <zlib.h>

#define GZIP_WINDOW (16 + MAX_WBITS)

GString *gunzip_start(const char *start, size_t size, size_t max_size, bool *ret_is_all)
{
    g_autoptr(GString) plain = g_string_set_size(g_string_new(NULL), max_size);
    z_stream stream = {.next_in = (const Bytef *)start,
                       .avail_in = (uInt)size,
                       .next_out = (Bytef *)plain->str,
                       .avail_out = (uInt)max_size};
    if (inflateInit2(&stream, GZIP_WINDOW) != Z_OK)
        return NULL;
    int result = inflate(&stream, Z_SYNC_FLUSH);
    inflateEnd(&stream);
    if (result != Z_OK && result != Z_STREAM_END)
        return NULL;
    *ret_is_all = result == Z_STREAM_END && stream.avail_in == 0;
    return g_string_truncate(g_steal_pointer(&plain), max_size - stream.avail_out);
}
