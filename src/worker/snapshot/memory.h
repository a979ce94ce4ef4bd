/* Writes a snapshot's memory file: a reflink of its parent's, plus the pages that differ. With no
 * parent it is sparse, and pages of zeros stay holes. */
#pragma once

#include "base/error.h"

#include <stdint.h>

#define MEMORY_PAGE INT64_C(4096)

typedef struct {
    int fd, parent_fd;
    int dump_fd; /* borrowed */
    int64_t size;
    char *buffers;
} MemoryWriter;

/* `parent_path` may be NULL. */
MemoryWriter *memory_writer_new(const char *path, const char *parent_path, int64_t size,
                                GError **error);
void memory_writer_free(MemoryWriter *writer);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(MemoryWriter, memory_writer_free)

/* Takes the whole pages at `offset` from `source_offset` in `source`. */
bool memory_writer_take(MemoryWriter *writer, int64_t offset, int64_t length, int source,
                        int64_t source_offset, GError **error);
/* Takes all of `dump` that is not a hole. It must lie on the pool: long runs of pages are shared
 * with it, and not written a second time. Call it last. */
bool memory_writer_take_dump(MemoryWriter *writer, int dump, GError **error);
