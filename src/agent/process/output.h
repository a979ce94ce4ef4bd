/* What a process has written: the chunks of both channels, in the order they were read. */
#pragma once

#include "wire/process.h"

#include <sys/queue.h>

#define CHUNK_SIZE_MAX 65536

typedef struct Chunk Chunk;

typedef struct {
    TAILQ_HEAD(ChunkList, Chunk) chunks;
    uint64_t start, end;   /* the offsets of what is kept */
    uint64_t chunk_count;  /* dropped ones too */
    uint64_t pinned;       /* a reader still needs all from here on; UINT64_MAX if none does */
    uint64_t read_through; /* chunks before here have been given out, so they cannot grow */
} Output;

void output_init(Output *output);
/* Also drops old chunks, down to the last PROCESS_OUTPUT_MAX bytes. */
bool output_append(Output *output, OutputChannel channel, const void *data, size_t size);
/* False if there is none, or it is pinned. */
bool output_drop_oldest(Output *output);
/* Writes about a chunk's worth of REPLY_OUTPUT frames, from `offset`, which must be kept. Returns
 * the offset after them. */
uint64_t output_put_frames(Output *output, uint64_t offset, FrameWriter *writer);
/* The bytes that the chunks of all processes take. */
size_t output_memory(void);
