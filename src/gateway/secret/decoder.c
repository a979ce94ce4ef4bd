#include "gateway/secret/decoder.h"

#define ZLIB_CONST
#include <brotli/decode.h>
#include <zlib.h>
#include <zstd.h>

#define STEP_SIZE 65536
#define GZIP_WINDOW_BITS (16 + MAX_WBITS)
/* RFC 9659 allows HTTP no more. */
#define ZSTD_MAX_WINDOW_BITS 23

typedef struct {
    uint8_t *at;
    size_t left;
} Room;

struct Decoder {
    bool (*run)(Decoder *decoder, Cursor *input, Room *room);
    bool is_whole;
    bool has_read_ahead; /* the first byte of the input has been read already */
    bool is_gzip;
    z_stream zlib;
    BrotliDecoderState *brotli;
    ZSTD_DCtx *zstd;
};

/* Clients take `deflate` with zlib's header or without, as servers send both. */
static int window_bits(const Decoder *decoder, uint8_t first_byte)
{
    if (decoder->is_gzip)
        return GZIP_WINDOW_BITS;
    return (first_byte & 0x8f) == Z_DEFLATED ? MAX_WBITS : -MAX_WBITS;
}

static bool run_zlib(Decoder *decoder, Cursor *input, Room *room)
{
    z_stream *zlib = &decoder->zlib;
    if (!zlib->state && inflateInit2(zlib, window_bits(decoder, *input->at)) != Z_OK)
        return false;
    zlib->next_in = input->at;
    zlib->avail_in = (uInt)input->left;
    zlib->next_out = room->at;
    zlib->avail_out = (uInt)room->left;
    int result = inflate(zlib, Z_NO_FLUSH);
    cursor_take(input, input->left - zlib->avail_in);
    room->left = zlib->avail_out;
    if (result == Z_BUF_ERROR)
        return true;
    decoder->is_whole = result == Z_STREAM_END;
    return (decoder->is_whole ? inflateReset(zlib) : result) == Z_OK;
}

static bool run_brotli(Decoder *decoder, Cursor *input, Room *room)
{
    BrotliDecoderResult result = BrotliDecoderDecompressStream(
        decoder->brotli, &input->left, &input->at, &room->left, &room->at, NULL);
    decoder->is_whole = result == BROTLI_DECODER_RESULT_SUCCESS;
    return result != BROTLI_DECODER_RESULT_ERROR && !(decoder->is_whole && input->left > 0);
}

static bool run_zstd(Decoder *decoder, Cursor *input, Room *room)
{
    ZSTD_inBuffer in = {input->at, input->left};
    ZSTD_outBuffer out = {room->at, room->left};
    size_t result = ZSTD_decompressStream(decoder->zstd, &out, &in);
    cursor_take(input, in.pos);
    room->left -= out.pos;
    if (in.pos > 0 || out.pos > 0)
        decoder->is_whole = result == 0;
    return !ZSTD_isError(result);
}

Decoder *decoder_new(const char *coding)
{
    Decoder decoder = {.is_whole = true,
                       .is_gzip = g_ascii_strcasecmp(coding, "gzip") == 0 ||
                                  g_ascii_strcasecmp(coding, "x-gzip") == 0};
    if (decoder.is_gzip || g_ascii_strcasecmp(coding, "deflate") == 0) {
        decoder.run = run_zlib;
    } else if (g_ascii_strcasecmp(coding, "br") == 0) {
        decoder.run = run_brotli;
        decoder.brotli = BrotliDecoderCreateInstance(NULL, NULL, NULL);
    } else if (g_ascii_strcasecmp(coding, "zstd") == 0) {
        decoder.run = run_zstd;
        decoder.zstd = ZSTD_createDCtx();
        ZSTD_DCtx_setParameter(decoder.zstd, ZSTD_d_windowLogMax, ZSTD_MAX_WINDOW_BITS);
    }
    return decoder.run ? g_memdup2(&decoder, sizeof decoder) : NULL;
}

void decoder_free(Decoder *decoder)
{
    if (!decoder)
        return;
    inflateEnd(&decoder->zlib);
    BrotliDecoderDestroyInstance(decoder->brotli);
    ZSTD_freeDCtx(decoder->zstd);
    g_free(decoder);
}

bool decoder_step(Decoder *decoder, Cursor *input, GString *out, GError **error)
{
    size_t used = out->len;
    Room room = {(uint8_t *)g_string_set_size(out, used + STEP_SIZE)->str + used, STEP_SIZE};
    cursor_take(input, decoder->has_read_ahead);
    bool is_sound = decoder->run(decoder, input, &room);
    g_string_truncate(out, out->len - room.left);
    decoder->has_read_ahead = input->left == 0 && room.left == 0;
    if (decoder->has_read_ahead)
        *input = (Cursor){input->at - 1, 1};
    return is_sound || fail(error, ERROR_PROTOCOL, "its compressed reply is damaged");
}

bool decoder_finish(const Decoder *decoder, GError **error)
{
    return decoder->is_whole || fail(error, ERROR_PROTOCOL, "its compressed reply ends too soon");
}
