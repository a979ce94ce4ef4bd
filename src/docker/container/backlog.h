/* The last output of a container's main process, with the times at which it came. One thread adds
 * to it, and each reader goes at its own pace. */
#pragma once

#include "docker/remote_process.h"

typedef struct {
    Channel channel;
    int64_t time;
    GBytes *bytes;
} Chunk;

typedef struct Backlog Backlog;

Backlog *backlog_new(void);
void backlog_free(Backlog *backlog);
/* Waits while making room would cost a lossless reader some output. */
void backlog_add(Backlog *backlog, Channel channel, const void *bytes, size_t size);
/* While it is hurried it waits for nobody, so that a stalled reader cannot hold up a stop. */
void backlog_hurry(Backlog *backlog, bool is_hurried);

enum {
    BACKLOG_FROM_START = 1,
    BACKLOG_LOSSLESS = 2, /* without this, a reader that falls too far behind skips ahead */
};

typedef struct BacklogReader BacklogReader;

BacklogReader *backlog_reader_new(Backlog *backlog, int flags);
void backlog_reader_free(BacklogReader *reader);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(BacklogReader, backlog_reader_free)
/* Of Chunk: all that it has yet to read, at one moment. */
GPtrArray *backlog_reader_rest(BacklogReader *reader);
