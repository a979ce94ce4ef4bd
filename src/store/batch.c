#include "store/batch.h"

#include "base/cleanup.h"
#include "store/bus.h"

/* PostgreSQL slows down every reader once a transaction has had 64 savepoints. */
#define MEMBERS_MAX 16
/* For how long the first member may be kept waiting for more to join. */
#define GATHERING_MAX MILLISECONDS(10)

/* Each member has a reference. */
struct Batch {
    void *connection;
    StoreDurability durability;
    Deadline closes_at;
    int member_count;
    json_t *messages;
    GError *failure;
    /* Under the lock: */
    bool has_ended;
    GCond ended;
};

typedef struct {
    StoreDurability durability;
    bool has_turn;
    Batch *batch; /* NULL if it must begin one */
    GCond called;
} Waiter;

static GMutex lock;
static GQueue waiters;
static bool is_taken;

static void clear_batch(void *data)
{
    Batch *batch = data;
    json_decref(batch->messages);
    g_clear_error(&batch->failure);
    g_cond_clear(&batch->ended);
}

static void batch_unref(Batch *batch)
{
    g_atomic_rc_box_release_full(batch, clear_batch);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Batch, batch_unref)

/* Call with the lock held. */
static void pass_turn(Batch *batch)
{
    Waiter *next = g_queue_pop_head(&waiters);
    is_taken = next != NULL;
    if (!next)
        return;
    next->has_turn = true;
    next->batch = batch ? g_atomic_rc_box_acquire(batch) : NULL;
    g_cond_signal(&next->called);
}

/* SQLite fixes the durability at the start, so a new batch gets what any who wait will need. */
static void await_turn(Waiter *waiter)
{
    SCOPE_LOCK(&lock);
    g_cond_init(&waiter->called);
    g_queue_push_tail(&waiters, waiter);
    if (!is_taken)
        pass_turn(NULL);
    while (!waiter->has_turn)
        g_cond_wait(&waiter->called, &lock);
    g_cond_clear(&waiter->called);
    for (const GList *link = waiters.head; link && !waiter->batch; link = link->next)
        if (((const Waiter *)link->data)->durability == STORE_DURABLE)
            waiter->durability = STORE_DURABLE;
}

static Batch *begin(StoreDurability durability, GError **error)
{
    void *connection = store_driver()->begin(durability, error);
    if (!connection) {
        SCOPE_LOCK(&lock);
        pass_turn(NULL);
        return NULL;
    }
    Batch *batch = g_atomic_rc_box_new(Batch);
    *batch = (Batch){connection, durability, deadline_in(GATHERING_MAX), 1, json_array()};
    g_cond_init(&batch->ended);
    return batch;
}

Batch *batch_join(StoreDurability durability, GError **error)
{
    Waiter waiter = {durability};
    await_turn(&waiter);
    Batch *batch = waiter.batch;
    if (!batch)
        return begin(waiter.durability, error);
    batch->member_count++;
    if (store_driver()->send(batch->connection, SQL("SAVEPOINT member"), error))
        return batch;
    batch_undo(batch);
    return NULL;
}

void *batch_connection(const Batch *batch)
{
    return batch->connection;
}

static bool flush(const Batch *batch, GError **error)
{
    return !store_driver()->flush || store_driver()->flush(batch->connection, error);
}

static bool roll_back(const Batch *batch, const char *script)
{
    flush(batch, NULL);
    return store_driver()->run_script(batch->connection, script, NULL);
}

static bool commit(const Batch *batch, GError **error)
{
    const StoreDriver *driver = store_driver();
    return (!driver->publish || json_array_size(batch->messages) == 0 ||
            driver->publish(batch->connection, batch->messages, error)) &&
           driver->send(batch->connection, SQL("COMMIT"), error) && flush(batch, error);
}

static void end(Batch *batch)
{
    if (batch->failure || !commit(batch, &batch->failure))
        roll_back(batch, "ROLLBACK");
    store_driver()->release(batch->connection);
    if (!batch->failure && !store_is_shared())
        bus_deliver_all(batch->messages);
    SCOPE_LOCK(&lock);
    batch->has_ended = true;
    g_cond_broadcast(&batch->ended);
    pass_turn(NULL);
}

/* True once a later member has ended the batch. */
static bool leave_to_next(Batch *batch)
{
    SCOPE_LOCK(&lock);
    const Waiter *next = g_queue_peek_head(&waiters);
    if (!next || batch->failure || batch->member_count >= MEMBERS_MAX ||
        deadline_poll_ms(batch->closes_at) == 0 ||
        (next->durability == STORE_DURABLE && batch->durability != STORE_DURABLE))
        return false;
    pass_turn(batch);
    while (!batch->has_ended)
        g_cond_wait(&batch->ended, &lock);
    return true;
}

bool batch_keep(Batch *batch, json_t *messages, GError **error)
{
    if ((batch->member_count > 1 &&
         !store_driver()->send(batch->connection, SQL("RELEASE member"), error)) ||
        !flush(batch, error)) {
        batch_undo(batch);
        return false;
    }
    g_autoptr(Batch) left = batch;
    json_array_extend(left->messages, messages);
    if (!leave_to_next(left))
        end(left);
    return !left->failure || fail(error, error_code(left->failure), "%s", left->failure->message);
}

/* After a full disk SQLite has rolled back all of it, unasked, and so has no savepoint. */
void batch_undo(Batch *batch)
{
    g_autoptr(Batch) left = batch;
    if (left->member_count == 1 || !roll_back(left, "ROLLBACK TO member; RELEASE member"))
        error_set(&left->failure, ERROR_UNAVAILABLE, "database: the transaction was rolled back");
    if (!leave_to_next(left))
        end(left);
}
