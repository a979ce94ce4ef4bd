#include "docker/container/backlog.h"

#include "base/cleanup.h"

/* The guest keeps 4 MiB. The rest is for the overhead of chunks. */
#define BACKLOG_SIZE_MAX (5 << 20)
#define CHUNK_OVERHEAD 64

struct Backlog {
    GMutex lock;
    GCond has_advanced;
    GQueue chunks;
    size_t size;
    GSList *readers;
    bool is_hurried;
};

struct BacklogReader {
    Backlog *backlog;
    GList *next; /* in `chunks`; NULL if it has had all */
    bool is_lossless;
};

static void clear_chunk(void *chunk)
{
    g_bytes_unref(((Chunk *)chunk)->bytes);
}

static void chunk_unref(void *chunk)
{
    g_atomic_rc_box_release_full(chunk, clear_chunk);
}

static size_t cost_of(const Chunk *chunk)
{
    return g_bytes_get_size(chunk->bytes) + CHUNK_OVERHEAD;
}

Backlog *backlog_new(void)
{
    Backlog *backlog = g_new0(Backlog, 1);
    g_mutex_init(&backlog->lock);
    g_cond_init(&backlog->has_advanced);
    return backlog;
}

void backlog_free(Backlog *backlog)
{
    g_queue_clear_full(&backlog->chunks, chunk_unref);
    g_mutex_clear(&backlog->lock);
    g_cond_clear(&backlog->has_advanced);
    g_free(backlog);
}

static bool is_oldest_awaited(const Backlog *backlog)
{
    for (const GSList *item = backlog->readers; item; item = item->next) {
        const BacklogReader *reader = item->data;
        if (reader->is_lossless && reader->next == backlog->chunks.head)
            return !backlog->is_hurried;
    }
    return false;
}

static void move_readers(const Backlog *backlog, const GList *from, GList *to)
{
    for (const GSList *item = backlog->readers; item; item = item->next)
        if (((BacklogReader *)item->data)->next == from)
            ((BacklogReader *)item->data)->next = to;
}

void backlog_add(Backlog *backlog, Channel channel, const void *bytes, size_t size)
{
    Chunk *chunk = g_atomic_rc_box_new(Chunk);
    *chunk = (Chunk){channel, clock_now(), g_bytes_new(bytes, size)};
    SCOPE_LOCK(&backlog->lock);
    while (backlog->size > BACKLOG_SIZE_MAX) {
        while (is_oldest_awaited(backlog))
            g_cond_wait(&backlog->has_advanced, &backlog->lock);
        move_readers(backlog, backlog->chunks.head, backlog->chunks.head->next);
        backlog->size -= cost_of(backlog->chunks.head->data);
        chunk_unref(g_queue_pop_head(&backlog->chunks));
    }
    g_queue_push_tail(&backlog->chunks, chunk);
    backlog->size += cost_of(chunk);
    move_readers(backlog, NULL, backlog->chunks.tail);
}

void backlog_hurry(Backlog *backlog, bool is_hurried)
{
    SCOPE_LOCK(&backlog->lock);
    backlog->is_hurried = is_hurried;
    g_cond_broadcast(&backlog->has_advanced);
}

BacklogReader *backlog_reader_new(Backlog *backlog, int flags)
{
    BacklogReader *reader = g_new(BacklogReader, 1);
    SCOPE_LOCK(&backlog->lock);
    *reader = (BacklogReader){backlog, flags & BACKLOG_FROM_START ? backlog->chunks.head : NULL,
                              flags & BACKLOG_LOSSLESS};
    backlog->readers = g_slist_prepend(backlog->readers, reader);
    return reader;
}

void backlog_reader_free(BacklogReader *reader)
{
    if (!reader)
        return;
    Backlog *backlog = reader->backlog;
    SCOPE_LOCK(&backlog->lock);
    backlog->readers = g_slist_remove(backlog->readers, reader);
    g_cond_broadcast(&backlog->has_advanced);
    g_free(reader);
}

GPtrArray *backlog_reader_rest(BacklogReader *reader)
{
    GPtrArray *chunks = g_ptr_array_new_with_free_func(chunk_unref);
    SCOPE_LOCK(&reader->backlog->lock);
    for (; reader->next; reader->next = reader->next->next)
        g_ptr_array_add(chunks, g_atomic_rc_box_acquire(reader->next->data));
    g_cond_broadcast(&reader->backlog->has_advanced);
    return chunks;
}
