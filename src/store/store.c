#include "store/store.h"

#include "base/cleanup.h"
#include "base/embedded.h"
#include "store/bus.h"

#include <string.h>

/* PostgreSQL slows down every reader once a transaction has had 64 savepoints. */
#define MEMBERS_MAX 16
/* For how long the first member may be kept waiting for more to join. */
#define GATHERING_MAX MILLISECONDS(10)

/* ---- Batches. The writers of one lane take turns, in order of arrival. One that ends while
 * another of its scope waits leaves the database's transaction open for it, so that they share one
 * commit and one fsync. A scope's hash gives its lane; the database's locks keep lanes and replicas
 * apart.
 *
 * Each member after the first has a savepoint, so it fails alone unless the commit fails. None goes
 * on before the batch has ended, and nobody outside sees their work until then. */

typedef struct {
    GQueue waiters;
    bool is_taken;
} Lane;

/* Each member has a reference. */
typedef struct {
    Lane *lane;
    char *scope;
    void *connection;
    StoreDurability durability;
    Deadline closes_at;
    int member_count;
    json_t *messages;
    GError *failure;
    /* Under the lock: */
    bool has_ended;
    GCond ended;
} Batch;

typedef struct {
    const char *scope;
    StoreDurability durability;
    bool has_turn;
    Batch *batch; /* NULL if it must begin one */
    GCond called;
} Waiter;

static const StoreDriver *driver;
static GMutex lock;
static Lane lanes[STORE_LANE_COUNT];

static void clear_batch(void *data)
{
    Batch *batch = data;
    g_free(batch->scope);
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
static void pass_turn(Lane *lane, GList *link, Batch *batch)
{
    lane->is_taken = link != NULL;
    if (!link)
        return;
    Waiter *next = link->data;
    g_queue_delete_link(&lane->waiters, link);
    next->has_turn = true;
    next->batch = batch ? g_atomic_rc_box_acquire(batch) : NULL;
    g_cond_signal(&next->called);
}

/* SQLite fixes the durability at the start, so a new batch gets what any who wait will need. */
static void await_turn(Lane *lane, Waiter *waiter)
{
    SCOPE_LOCK(&lock);
    g_cond_init(&waiter->called);
    g_queue_push_tail(&lane->waiters, waiter);
    if (!lane->is_taken)
        pass_turn(lane, lane->waiters.head, NULL);
    while (!waiter->has_turn)
        g_cond_wait(&waiter->called, &lock);
    g_cond_clear(&waiter->called);
    for (const GList *link = lane->waiters.head; link && !waiter->batch; link = link->next)
        if (((const Waiter *)link->data)->durability == STORE_DURABLE)
            waiter->durability = STORE_DURABLE;
}

static Batch *begin(Lane *lane, const Waiter *first, GError **error)
{
    void *connection =
        driver->begin((size_t)(lane - lanes), first->scope, first->durability, error);
    if (!connection) {
        SCOPE_LOCK(&lock);
        pass_turn(lane, lane->waiters.head, NULL);
        return NULL;
    }
    Batch *batch = g_atomic_rc_box_new(Batch);
    *batch = (Batch){lane,
                     g_strdup(first->scope),
                     connection,
                     first->durability,
                     deadline_in(GATHERING_MAX),
                     1,
                     json_array()};
    g_cond_init(&batch->ended);
    return batch;
}

static bool flush(const Batch *batch, GError **error)
{
    return !driver->flush || driver->flush(batch->connection, error);
}

static bool run_rollback(const Batch *batch, const char *script)
{
    flush(batch, NULL);
    return driver->run_script(batch->connection, script, NULL);
}

static bool commit(const Batch *batch, GError **error)
{
    return (!driver->publish || json_array_size(batch->messages) == 0 ||
            driver->publish(batch->connection, batch->messages, error)) &&
           driver->send(batch->connection, SQL("COMMIT"), error) && flush(batch, error);
}

static void end(Batch *batch)
{
    bool is_tried = !batch->failure;
    if (!is_tried || !commit(batch, &batch->failure))
        run_rollback(batch, "ROLLBACK");
    driver->release(batch->connection);
    /* A commit that lost its connection may have happened all the same. */
    if (json_array_size(batch->messages) > 0 &&
        (!batch->failure || (is_tried && store_is_shared()))) {
        bus_deliver_all(batch->messages);
        if (driver->announce)
            driver->announce();
    }
    SCOPE_LOCK(&lock);
    batch->has_ended = true;
    g_cond_broadcast(&batch->ended);
    pass_turn(batch->lane, batch->lane->waiters.head, NULL);
}

/* True once a later member has ended the batch. */
static bool leave_to_next(Batch *batch)
{
    SCOPE_LOCK(&lock);
    GList *link = batch->lane->waiters.head;
    while (link && g_strcmp0(((const Waiter *)link->data)->scope, batch->scope) != 0)
        link = link->next;
    const Waiter *next = link ? link->data : NULL;
    if (!next || batch->failure || batch->member_count >= MEMBERS_MAX ||
        deadline_poll_ms(batch->closes_at) == 0 ||
        (next->durability == STORE_DURABLE && batch->durability != STORE_DURABLE))
        return false;
    pass_turn(batch->lane, link, batch);
    while (!batch->has_ended)
        g_cond_wait(&batch->ended, &lock);
    return true;
}

/* After a full disk SQLite has rolled back all of it, unasked, and so has no savepoint. */
static void batch_undo(Batch *batch)
{
    g_autoptr(Batch) left = batch;
    if (left->member_count == 1 || !run_rollback(left, "ROLLBACK TO member; RELEASE member"))
        error_set(&left->failure, ERROR_UNAVAILABLE, "database: the transaction was rolled back");
    if (!leave_to_next(left))
        end(left);
}

/* Waits for this thread's turn, which lasts until batch_keep or batch_undo. */
static Batch *batch_join(const char *scope, StoreDurability durability, GError **error)
{
    Waiter waiter = {store_is_shared() ? scope : NULL, durability};
    Lane *lane = &lanes[waiter.scope ? 1 + g_str_hash(waiter.scope) % (STORE_LANE_COUNT - 1) : 0];
    await_turn(lane, &waiter);
    Batch *batch = waiter.batch;
    if (!batch)
        return begin(lane, &waiter, error);
    batch->member_count++;
    if (driver->send(batch->connection, SQL("SAVEPOINT member"), error))
        return batch;
    batch_undo(batch);
    return NULL;
}

/* Returns once the turn's work is committed and `messages` are on their way. */
static bool batch_keep(Batch *batch, json_t *messages, GError **error)
{
    if ((batch->member_count > 1 &&
         !driver->send(batch->connection, SQL("RELEASE member"), error)) ||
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

/* ---- Transactions and statements. */

struct Transaction {
    Transaction *outer;
    Batch *batch;
    json_t *messages; /* topic, key, topic, key... */
    bool is_open;
};

static _Thread_local Transaction *innermost;
/* A statement has failed. It may have been sent long before, so no inner rollback can mend that. */
static _Thread_local bool is_doomed;

const StoreDriver *store_driver(void)
{
    return driver;
}

bool store_is_shared(void)
{
    return driver->publish != NULL;
}

bool store_is_in_transaction(void)
{
    return innermost != NULL;
}

static bool check_not_doomed(GError **error)
{
    return !is_doomed || fail(error, ERROR_INTERNAL, "database: the transaction was rolled back");
}

static bool send_inside(Sql sql, GError **error)
{
    is_doomed = !check_not_doomed(error) || !driver->send(innermost->batch->connection, sql, error);
    return !is_doomed;
}

static json_t *run_inside(Sql sql, GError **error)
{
    json_t *rows =
        check_not_doomed(error) ? driver->run(innermost->batch->connection, sql, error) : NULL;
    is_doomed = !rows;
    return rows;
}

Transaction *store_begin(StoreDurability durability, GError **error)
{
    return store_begin_in(NULL, durability, error);
}

Transaction *store_begin_in(const char *scope, StoreDurability durability, GError **error)
{
    Batch *batch = innermost ? innermost->batch : batch_join(scope, durability, error);
    if (!batch || (innermost && !send_inside(SQL("SAVEPOINT nested"), error)))
        return NULL;
    Transaction *transaction = g_new(Transaction, 1);
    *transaction = (Transaction){innermost, batch, json_array(), true};
    innermost = transaction;
    return transaction;
}

static void leave(Transaction *transaction)
{
    g_assert(transaction == innermost);
    innermost = transaction->outer;
    transaction->is_open = false;
    is_doomed = is_doomed && innermost;
}

bool store_commit(Transaction *transaction, GError **error)
{
    Transaction *outer = transaction->outer;
    if (!(outer ? send_inside(SQL("RELEASE nested"), error) : check_not_doomed(error)))
        return false;
    leave(transaction);
    if (!outer)
        return batch_keep(transaction->batch, transaction->messages, error);
    json_array_extend(outer->messages, transaction->messages);
    return true;
}

static void roll_back(Transaction *transaction)
{
    leave(transaction);
    if (!transaction->outer)
        batch_undo(transaction->batch);
    else if (send_inside(SQL("ROLLBACK TO nested"), NULL))
        send_inside(SQL("RELEASE nested"), NULL);
}

void transaction_free(Transaction *transaction)
{
    if (!transaction)
        return;
    if (transaction->is_open)
        roll_back(transaction);
    json_decref(transaction->messages);
    g_free(transaction);
}

void store_notify(const char *topic, const char *key)
{
    g_autoptr(Transaction) own =
        !innermost && store_is_shared() ? store_begin_in(key, STORE_LAZY, NULL) : NULL;
    if (innermost) {
        json_array_append_new(innermost->messages, json_text(topic));
        json_array_append_new(innermost->messages, json_text(key));
    }
    if (!innermost || (own && !store_commit(own, NULL)))
        bus_deliver(topic, key);
}

static json_t *run_anywhere(Sql sql, GError **error)
{
    if (innermost)
        return run_inside(sql, error);
    if (g_str_has_prefix(sql.text, "SELECT")) {
        void *connection = driver->acquire_reader(error);
        if (!connection)
            return NULL;
        json_t *rows = driver->run(connection, sql, error);
        driver->release(connection);
        return rows;
    }
    g_autoptr(Transaction) transaction = store_begin(STORE_DURABLE, error);
    auto_json json_t *rows = transaction ? run_inside(sql, error) : NULL;
    return rows && store_commit(transaction, error) ? g_steal_pointer(&rows) : NULL;
}

static bool parse_json_columns(json_t *row, GError **error)
{
    const char *name = NULL;
    json_t *text = NULL;
    json_object_foreach (row, name, text) {
        if (!g_str_has_suffix(name, "_json"))
            continue;
        json_t *value = json_parse(json_string_value(text), json_string_length(text), NULL);
        if (!value)
            return fail(error, ERROR_INTERNAL, "the database has damaged JSON in `%s`", name);
        json_object_iter_set_new(row, json_object_key_to_iter(name), value);
    }
    return true;
}

json_t *store_rows(Sql sql, GError **error)
{
    auto_json json_t *rows = run_anywhere(sql, error);
    for (size_t i = 0; i < json_array_size(rows); i++)
        if (!parse_json_columns(json_array_get(rows, i), error))
            return NULL;
    return g_steal_pointer(&rows);
}

bool store_run(Sql sql, GError **error)
{
    if (innermost)
        return send_inside(sql, error);
    auto_json json_t *rows = run_anywhere(sql, error);
    return rows != NULL;
}

json_t *store_row(Sql sql, GError **error)
{
    auto_json json_t *rows = store_rows(sql, error);
    if (!rows)
        return NULL;
    return json_array_size(rows) > 0 ? json_incref(json_array_get(rows, 0)) : json_object();
}

json_t *store_find(const char *noun, Sql sql, GError **error)
{
    auto_json json_t *rows = store_rows(sql, error);
    if (rows && json_array_size(rows) == 0)
        error_set(error, ERROR_NOT_FOUND, "no such %s", noun);
    return json_incref(json_array_get(rows, 0));
}

extern const EmbeddedFile store_migrations[];

static bool apply_migration(const EmbeddedFile *migration, GError **error)
{
    auto_json json_t *rows = store_rows(
        SQL("INSERT INTO migrations (name) VALUES ($1)", SQL_TEXT(migration->name)), error);
    return (rows && driver->run_script(innermost->batch->connection, migration->data, error)) ||
           fail_prefix(error, "migration %s", migration->name);
}

static bool migrate(GError **error)
{
    if (!store_run(SQL("CREATE TABLE IF NOT EXISTS migrations (name TEXT PRIMARY KEY)"), error))
        return false;
    auto_json json_t *rows = store_rows(SQL("SELECT name FROM migrations"), error);
    if (!rows)
        return false;
    auto_json json_t *applied = json_object();
    for (size_t i = 0; i < json_array_size(rows); i++)
        json_object_set(applied, json_get_string(json_array_get(rows, i), "name"), json_true());
    bool has_migrated = false;
    for (const EmbeddedFile *migration = store_migrations; migration->name; migration++) {
        if (json_object_del(applied, migration->name) == 0)
            continue;
        if (!apply_migration(migration, error))
            return false;
        has_migrated = true;
    }
    /* Replicas that are running have an earlier version, which would misread the new rows and skip
     * the new checks. Without their leases they cannot write, and they end. */
    if (has_migrated && !store_run(SQL("DELETE FROM replicas"), error))
        return false;
    return json_object_size(applied) == 0 ||
           fail(error, ERROR_PRECONDITION,
                "the database belongs to a later version of this program (it has migration %s)",
                json_object_iter_key(json_object_iter(applied)));
}

static bool is_only_looking;

void store_only_look(void)
{
    is_only_looking = true;
}

bool store_is_only_looking(void)
{
    return is_only_looking;
}

bool store_start(const StoreDriver *new_driver, GError **error)
{
    driver = new_driver;
    if (is_only_looking)
        return store_run(SQL("SELECT 1"), error);
    g_autoptr(Transaction) transaction = store_begin(STORE_DURABLE, error);
    return transaction && migrate(error) && store_commit(transaction, error);
}

bool store_check(GError **error)
{
    return !store_is_shared() || store_run(SQL("SELECT 1"), error);
}
