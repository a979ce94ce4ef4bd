#include "agent/process/output.h"

#include "wire/messages.h"

#include <stdlib.h>
#include <string.h>

struct Chunk {
    TAILQ_ENTRY(Chunk) link;
    uint64_t number, offset;
    OutputChannel channel;
    uint32_t size;
    uint8_t data[];
};

static size_t memory;

void output_init(Output *output)
{
    *output = (Output){.pinned = UINT64_MAX};
    TAILQ_INIT(&output->chunks);
}

/* A job that nobody watches would else spend more memory on chunks than on its short lines. */
static Chunk *grow_last(Output *output, OutputChannel channel, size_t size)
{
    Chunk *last = TAILQ_LAST(&output->chunks, ChunkList);
    if (!last || last->channel != channel || last->offset < output->read_through ||
        last->size + size > CHUNK_SIZE_MAX)
        return NULL;
    TAILQ_REMOVE(&output->chunks, last, link);
    Chunk *grown = realloc(last, sizeof *last + last->size + size);
    Chunk *kept = grown ? grown : last;
    TAILQ_INSERT_TAIL(&output->chunks, kept, link);
    return grown;
}

static Chunk *add_chunk(Output *output, OutputChannel channel, size_t size)
{
    Chunk *chunk = malloc(sizeof *chunk + size);
    if (!chunk)
        return NULL;
    *chunk = (Chunk){.number = ++output->chunk_count, .offset = output->end, .channel = channel};
    TAILQ_INSERT_TAIL(&output->chunks, chunk, link);
    memory += sizeof *chunk;
    return chunk;
}

bool output_append(Output *output, OutputChannel channel, const void *data, size_t size)
{
    Chunk *chunk = grow_last(output, channel, size);
    if (!chunk && !(chunk = add_chunk(output, channel, size)))
        return false;
    memcpy(chunk->data + chunk->size, data, size);
    chunk->size += (uint32_t)size;
    output->end += size;
    memory += size;

    while (output->end - output->start - TAILQ_FIRST(&output->chunks)->size >= PROCESS_OUTPUT_MAX &&
           output_drop_oldest(output))
        continue;
    return true;
}

bool output_drop_oldest(Output *output)
{
    Chunk *chunk = TAILQ_FIRST(&output->chunks);
    if (!chunk || chunk->offset + chunk->size > output->pinned)
        return false;
    TAILQ_REMOVE(&output->chunks, chunk, link);
    output->start += chunk->size;
    memory -= sizeof *chunk + chunk->size;
    free(chunk);
    return true;
}

uint64_t output_put_frames(Output *output, uint64_t offset, FrameWriter *writer)
{
    if (offset == output->end)
        return offset;
    /* From the end, where readers mostly are. */
    const Chunk *chunk = TAILQ_LAST(&output->chunks, ChunkList);
    while (chunk->offset > offset)
        chunk = TAILQ_PREV(chunk, ChunkList, link);

    for (; chunk && writer->size < CHUNK_SIZE_MAX; chunk = TAILQ_NEXT(chunk, link)) {
        size_t skipped = offset - chunk->offset;
        frame_begin(writer, REPLY_OUTPUT);
        frame_put_u32(writer, chunk->channel);
        frame_put_u64(writer, chunk->number);
        frame_put_u64(writer, offset);
        frame_put_rest(writer, chunk->data + skipped, chunk->size - skipped);
        offset = chunk->offset + chunk->size;
    }
    if (offset > output->read_through)
        output->read_through = offset;
    return offset;
}

size_t output_memory(void)
{
    return memory;
}
