/* Undoes a compression, a bounded piece at a time. */
#pragma once

#include "base/error.h"
#include "gateway/net/cursor.h"

typedef struct Decoder Decoder;

/* For gzip, x-gzip, deflate, br or zstd, in any case. NULL for any other name. */
Decoder *decoder_new(const char *coding);
void decoder_free(Decoder *decoder);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Decoder, decoder_free)

/* Reads some of `input` and appends at most 64 KiB to `out`. While it holds more output, it leaves
 * a byte in `input`, so it needs calling only when there is input. Damage is ERROR_PROTOCOL. */
bool decoder_step(Decoder *decoder, Cursor *input, GString *out, GError **error);
/* Fails if the data has stopped short. No data at all is whole. */
bool decoder_finish(const Decoder *decoder, GError **error);
