#include "store/store.h"

#include "base/embedded.h"
#include "store/batch.h"
#include "store/bus.h"

#include <string.h>

extern const EmbeddedFile store_migrations[];

struct Transaction {
    Transaction *outer;
    Batch *batch;
    json_t *messages; /* topic, key, topic, key... */
    bool is_open;
};

static const StoreDriver *driver;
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
    is_doomed =
        !check_not_doomed(error) || !driver->send(batch_connection(innermost->batch), sql, error);
    return !is_doomed;
}

static json_t *run_inside(Sql sql, GError **error)
{
    json_t *rows = check_not_doomed(error)
                       ? driver->run(batch_connection(innermost->batch), sql, error)
                       : NULL;
    is_doomed = !rows;
    return rows;
}

Transaction *store_begin(StoreDurability durability, GError **error)
{
    Batch *batch = innermost ? innermost->batch : batch_join(durability, error);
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
        !innermost && store_is_shared() ? store_begin(STORE_LAZY, NULL) : NULL;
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

static bool apply_migration(const EmbeddedFile *migration, GError **error)
{
    auto_json json_t *rows = store_rows(
        SQL("INSERT INTO migrations (name) VALUES ($1)", SQL_TEXT(migration->name)), error);
    return (rows &&
            driver->run_script(batch_connection(innermost->batch), migration->data, error)) ||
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
    for (const EmbeddedFile *migration = store_migrations; migration->name; migration++)
        if (json_object_del(applied, migration->name) < 0 && !apply_migration(migration, error))
            return false;
    return json_object_size(applied) == 0 ||
           fail(error, ERROR_PRECONDITION,
                "the database belongs to a later version of this program (it has migration %s)",
                json_object_iter_key(json_object_iter(applied)));
}

bool store_start(const StoreDriver *new_driver, GError **error)
{
    driver = new_driver;
    g_autoptr(Transaction) transaction = store_begin(STORE_DURABLE, error);
    return transaction && migrate(error) && store_commit(transaction, error);
}
