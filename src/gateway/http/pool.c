#include "gateway/http/pool.h"

#include "gateway/tls/intercept.h"
#include "http/http1.h"

struct PoolEntry {
    Pool *pool;
    Upstream *upstream;
    Handshake handshake;
    Attempt *user; /* NULL while it is idle */
    Http1 codec;   /* has a stream once the user has started */
    bool was_idle; /* so the server may have been closing it just as it was used */
};

static PoolEntry *add_entry(Pool *pool, Upstream *upstream)
{
    PoolEntry *entry = g_new(PoolEntry, 1);
    *entry = (PoolEntry){pool, upstream};
    g_queue_push_head(&pool->entries, entry);
    return entry;
}

static void remove_entry(PoolEntry *entry)
{
    g_queue_remove(&entry->pool->entries, entry);
    upstream_free(entry->upstream);
    handshake_clear(&entry->handshake);
    g_free(entry);
}

void pool_adopt(Pool *pool, Upstream *upstream, bool is_verified)
{
    PoolEntry *entry = add_entry(pool, upstream);
    entry->handshake.is_done = is_verified;
    entry->was_idle = true;
}

void pool_clear(Pool *pool)
{
    while (pool->entries.head)
        remove_entry(pool->entries.head->data);
}

/* Not if the server has closed it, or has sent something unasked. */
static bool is_usable(const PoolEntry *entry)
{
    return !entry->upstream->is_stale &&
           transport_peek(entry->upstream->transport) == PROGRESS_WAITING;
}

static PoolEntry *find_idle(Pool *pool)
{
    for (GList *link = pool->entries.head, *next = NULL; link; link = next) {
        PoolEntry *entry = link->data;
        next = link->next;
        if (!entry->user && is_usable(entry))
            return entry;
        if (!entry->user)
            remove_entry(entry);
    }
    return NULL;
}

Progress pool_connect(Pool *pool, Attempt *attempt, GError **error)
{
    if (!attempt->entry) {
        PoolEntry *idle = find_idle(pool);
        attempt->entry = idle ? idle : add_entry(pool, upstream_new(pool->flow));
        attempt->entry->user = attempt;
    }
    PoolEntry *entry = attempt->entry;
    Progress progress = pool->is_tls ? intercept_connect(entry->upstream, &entry->handshake, error)
                                     : upstream_connect(entry->upstream, error);
    if (progress == PROGRESS_DONE)
        attempt->upstream = entry->upstream;
    return progress;
}

void attempt_start(Attempt *attempt)
{
    attempt->entry->codec =
        http1_ask(attempt->upstream->transport->stream, attempt->request, &attempt->reply);
}

void attempt_release(Attempt *attempt)
{
    PoolEntry *entry = attempt->entry;
    if (entry) {
        bool is_kept =
            entry->codec.stream ? http1_can_reuse(&entry->codec) : attempt->upstream != NULL;
        http1_clear(&entry->codec);
        entry->user = NULL;
        entry->was_idle = true;
        if (!is_kept)
            remove_entry(entry);
    }
    http_message_clear(&attempt->reply);
    *attempt = (Attempt){attempt->request};
}

static void receive(PoolEntry *entry)
{
    Transport *transport = entry->upstream->transport;
    Attempt *user = entry->user;
    if (!http1_wants_read(&entry->codec) || !transport_take_readable(transport))
        return;
    short wait = 0;
    if (!http1_read(&entry->codec, &wait, &user->reply.failure))
        user->can_retry = entry->was_idle && error_is(user->reply.failure, ERROR_CLOSED) &&
                          http1_can_retry(&entry->codec);
    transport_note_use(transport, wait);
}

void pool_receive(Pool *pool)
{
    for (GList *link = pool->entries.head, *next = NULL; link; link = next) {
        PoolEntry *entry = link->data;
        next = link->next;
        if (entry->codec.stream)
            receive(entry);
        else if (!entry->user && !is_usable(entry))
            remove_entry(entry);
    }
}

void pool_send(Pool *pool)
{
    for (GList *link = pool->entries.head; link; link = link->next) {
        PoolEntry *entry = link->data;
        Transport *transport = entry->upstream->transport;
        if (!entry->codec.stream || entry->user->reply.failure || transport->is_full ||
            !http1_wants_write(&entry->codec))
            continue;
        short wait = 0;
        http1_write(&entry->codec, &wait, &entry->user->reply.failure);
        transport_note_use(transport, wait);
    }
}
