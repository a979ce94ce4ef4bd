/* An entry is made for one attempt, its owner, which connects it. If the server then speaks
 * HTTP/1.1, the entry has one owner at a time and is idle between them. If it speaks HTTP/2, the
 * entry has no owner, and any number of attempts share it. */
#include "gateway/http/pool.h"

#include "gateway/tls/intercept.h"
#include "http/http1.h"

struct PoolEntry {
    Pool *pool;
    Upstream *upstream;
    Handshake handshake;
    bool is_ready; /* it is connected, and its version is known */
    bool was_used; /* so the server may have been closing it just as it was used again */
    Attempt *owner;
    Http1 http1; /* has a stream once the owner has started */
    Http2 *http2;
    size_t sharer_count;
};

void http2_receive(Http2 *codec, Transport *transport)
{
    if (http2_is_over(codec) || !transport_take_readable(transport))
        return;
    short wait = 0;
    http2_read(codec, &wait);
    transport_note_use(transport, wait);
}

void http2_send(Http2 *codec, Transport *transport)
{
    if (transport->is_full || !http2_prepare(codec))
        return;
    short wait = 0;
    http2_write(codec, &wait);
    transport_note_use(transport, wait);
}

static PoolEntry *add_entry(Pool *pool, Upstream *upstream)
{
    PoolEntry *entry = g_new(PoolEntry, 1);
    *entry = (PoolEntry){pool, upstream};
    g_queue_push_head(&pool->entries, entry);
    return entry;
}

static void remove_entry(PoolEntry *entry)
{
    /* Attempts may be waiting to learn its version. */
    task_wake(entry->pool->flow->task);
    g_queue_remove(&entry->pool->entries, entry);
    http2_free(entry->http2);
    upstream_free(entry->upstream);
    handshake_clear(&entry->handshake);
    g_free(entry);
}

void pool_adopt(Pool *pool, Upstream *upstream, bool is_verified)
{
    PoolEntry *entry = add_entry(pool, upstream);
    entry->is_ready = entry->handshake.is_done = is_verified;
    entry->was_used = true;
}

void pool_clear(Pool *pool)
{
    while (pool->entries.head)
        remove_entry(pool->entries.head->data);
}

/* Nobody uses it, and nobody can: the server has closed it, or has sent something unasked. */
static bool is_spent(const PoolEntry *entry)
{
    if (entry->owner || entry->sharer_count > 0)
        return false;
    if (entry->upstream->is_stale)
        return true;
    return entry->http2 ? http2_capacity(entry->http2) == 0 && entry->was_used
                        : transport_peek(entry->upstream->transport) != PROGRESS_WAITING;
}

/* Returns false if the attempt should wait, as an entry that is being connected may be shared. */
static bool choose_entry(Pool *pool, Attempt *attempt)
{
    bool may_share = !pool->needs_http1 && !http_head_upgrade(attempt->request->head);
    bool may_wait = false;
    PoolEntry *entry = NULL;
    for (GList *link = pool->entries.head; link && !entry; link = link->next) {
        PoolEntry *next = link->data;
        may_wait |= next->owner && !next->is_ready && next->handshake.offers_http2;
        if (next->http2 ? may_share && !next->upstream->is_stale &&
                              next->sharer_count < http2_capacity(next->http2)
                        : !next->owner && !is_spent(next))
            entry = next;
    }
    if (!entry && may_share && may_wait && !pool->dials_in_parallel)
        return false;
    attempt->entry = entry ? entry : add_entry(pool, upstream_new(pool->flow));
    entry = attempt->entry;
    if (entry->http2)
        entry->sharer_count++;
    else
        entry->owner = attempt;
    if (!entry->is_ready)
        entry->handshake.offers_http2 = may_share && (pool->is_tls || pool->is_guest_http2);
    return true;
}

static void make_ready(PoolEntry *entry)
{
    Pool *pool = entry->pool;
    entry->is_ready = true;
    task_wake(pool->flow->task);
    if (pool->is_tls ? entry->handshake.protocol != ALPN_HTTP2 : !entry->handshake.offers_http2) {
        pool->dials_in_parallel |= entry->handshake.offers_http2;
        return;
    }
    entry->http2 = http2_connect(entry->upstream->transport->stream, pool->is_tls);
    entry->owner = NULL;
    entry->sharer_count = 1;
}

Progress pool_connect(Pool *pool, Attempt *attempt, GError **error)
{
    if (!attempt->entry && !choose_entry(pool, attempt))
        return PROGRESS_WAITING;
    PoolEntry *entry = attempt->entry;
    Progress progress = pool->is_tls ? intercept_connect(entry->upstream, &entry->handshake, error)
                                     : upstream_connect(entry->upstream, error);
    /* Else each of those that wait would run into the same timeout, one after another. */
    pool->dials_in_parallel |= progress == PROGRESS_FAILED;
    if (progress != PROGRESS_DONE)
        return progress;
    if (!entry->is_ready)
        make_ready(entry);
    attempt->upstream = entry->upstream;
    return PROGRESS_DONE;
}

void attempt_start(Attempt *attempt)
{
    PoolEntry *entry = attempt->entry;
    attempt->is_on_used_connection = entry->was_used;
    entry->was_used = true;
    if (entry->http2) {
        attempt->stream = (Http2Stream){&attempt->reply, attempt->request};
        http2_ask(entry->http2, &attempt->stream);
    } else {
        entry->http1 =
            http1_ask(attempt->upstream->transport->stream, attempt->request, &attempt->reply);
        entry->http1.keeps_trailers = true;
    }
}

bool attempt_can_retry(const Attempt *attempt)
{
    const PoolEntry *entry = attempt->entry;
    const GError *failure = attempt->reply.failure;
    if (attempt->stream.is_refused)
        return true;
    if (!attempt->is_on_used_connection || !error_is(failure, ERROR_CLOSED))
        return false;
    return entry->http2 ? !attempt->stream.has_heard && !error_detail(failure, "reset") &&
                              http_request_is_repeatable(attempt->request->head)
                        : http1_can_retry(&entry->http1);
}

void attempt_release(Attempt *attempt)
{
    PoolEntry *entry = attempt->entry;
    if (entry && entry->http2) {
        http2_detach(&attempt->stream);
        entry->pool->needs_http1 |= attempt->stream.needs_http1;
        entry->sharer_count--;
        entry->was_used = true;
    } else if (entry) {
        bool is_kept = entry->http1.stream ? http1_can_reuse(&entry->http1) : entry->is_ready;
        http1_clear(&entry->http1);
        entry->owner = NULL;
        entry->was_used = true;
        if (!is_kept)
            remove_entry(entry);
    }
    http_message_clear(&attempt->reply);
    *attempt = (Attempt){attempt->request};
}

void pool_receive(Pool *pool)
{
    for (GList *link = pool->entries.head, *next = NULL; link; link = next) {
        PoolEntry *entry = link->data;
        Transport *transport = entry->upstream->transport;
        next = link->next;
        if (entry->http2) {
            http2_receive(entry->http2, transport);
        } else if (entry->http1.stream && http1_wants_read(&entry->http1) &&
                   transport_take_readable(transport)) {
            short wait = 0;
            http1_read(&entry->http1, &wait, &entry->owner->reply.failure);
            transport_note_use(transport, wait);
        }
        if (is_spent(entry))
            remove_entry(entry);
    }
}

void pool_send(Pool *pool)
{
    for (GList *link = pool->entries.head; link; link = link->next) {
        PoolEntry *entry = link->data;
        Transport *transport = entry->upstream->transport;
        if (entry->http2 && !http2_is_over(entry->http2)) {
            http2_send(entry->http2, transport);
        } else if (entry->http1.stream && !entry->owner->reply.failure && !transport->is_full &&
                   http1_wants_write(&entry->http1)) {
            short wait = 0;
            http1_write(&entry->http1, &wait, &entry->owner->reply.failure);
            transport_note_use(transport, wait);
        }
    }
}
