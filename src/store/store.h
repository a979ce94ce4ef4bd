/* The database, where all truth lives. Write SQL that both SQLite and PostgreSQL accept: $1
 * parameters, TEXT and BIGINT columns, RETURNING and ON CONFLICT. In both, transactions take turns.
 *
 * A row is a JSON object of strings and integers, read with json_get_string and json_get_int. A
 * NULL column is absent. The text of a column whose name ends in _json arrives parsed. */
#pragma once

#include "base/json.h"

typedef struct {
    enum {
        SQL_VALUE_END,
        SQL_VALUE_TEXT,
        SQL_VALUE_INT,
        SQL_VALUE_JSON,
    } type;
    const char *text;
    int64_t integer;
    const json_t *json;
} SqlValue;

typedef struct {
    const char *text;
    const SqlValue *values;
} Sql;

/* store_run(SQL("DELETE FROM things WHERE id = $1", SQL_TEXT(id)), error). The text is a literal,
 * so no value can get into it. A NULL pointer is SQL's NULL. */
#define SQL(text, ...) ((Sql){"" text, (const SqlValue[]){__VA_ARGS__ __VA_OPT__(, ){0}}})
#define SQL_TEXT(value) ((SqlValue){SQL_VALUE_TEXT, .text = (value)})
#define SQL_INT(value) ((SqlValue){SQL_VALUE_INT, .integer = (value)})
#define SQL_JSON(value) ((SqlValue){SQL_VALUE_JSON, .json = (value)})

/* Opens or makes the database and brings its schema up to date. One that a later version of this
 * program has changed is ERROR_PRECONDITION. */
bool store_open_sqlite(const char *path, GError **error);
bool store_open_postgres(const char *url, GError **error);
/* Before either, for a process that only inspects: they then leave the schema as it is, and do not
 * wait for a server to come up. */
void store_only_look(void);
bool store_is_only_looking(void);
bool store_check_url(const char *url, GError **error);
/* In place of opening either: copies every row, or none. The target must not have been used. */
bool store_copy_to_postgres(const char *sqlite_path, const char *url, GError **error);
/* Whether other processes may be using the database too. */
bool store_is_shared(void);
/* Fails if such a database cannot be reached. */
bool store_check(GError **error);

/* Each of these joins the thread's transaction. Outside of one, a SELECT sees what is committed,
 * and any other statement is a durable transaction of its own. One that fails dooms the outermost
 * transaction. Inside one, store_run does not wait, so its failure may show only at a later call.
 */
bool store_run(Sql sql, GError **error);
/* An array of rows. */
json_t *store_rows(Sql sql, GError **error);
/* The first row, or an empty object if there is none. */
json_t *store_row(Sql sql, GError **error);
/* The first row; none is ERROR_NOT_FOUND, "no such <noun>". */
json_t *store_find(const char *noun, Sql sql, GError **error);

typedef enum {
    STORE_DURABLE, /* one fsync: survives a power cut */
    STORE_LAZY,    /* no fsync: survives a crash, and is durable with the next durable commit */
} StoreDurability;

/* `g_autoptr(Transaction) transaction = store_begin(...)`: the scope's end rolls back what was not
 * committed. Transactions nest, and the outermost sets the durability. One may hold up every other
 * writer, so never wait inside it: not for a worker, a guest, a client or the bus. What it has
 * read is sure to last only once it has committed; see batch.h. */
typedef struct Transaction Transaction;
Transaction *store_begin(StoreDurability durability, GError **error);
/* The same for work that stays within `scope`, such as an organization's id. On PostgreSQL it takes
 * turns only with the transactions of that scope, and with those that have none. So whatever it
 * reads must be written only in that scope or in none. A nested one keeps the outermost's. */
Transaction *store_begin_in(const char *scope, StoreDurability durability, GError **error);
bool store_commit(Transaction *transaction, GError **error);
void transaction_free(Transaction *transaction);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Transaction, transaction_free)
bool store_is_in_transaction(void);

/* Tells the bus about `key` once the thread's transaction has committed; at once outside of one. */
void store_notify(const char *topic, const char *key);

/* ---- For src/store: what the store needs of a database. */

#define STORE_LANE_COUNT 6

typedef struct {
    /* Each gives a connection that is the caller's until `release`. That of `begin` is in a
     * transaction, which the store ends with COMMIT or ROLLBACK before it begins another in that
     * lane. Lane 0 has no scope, and is the only one unless the database is shared. */
    void *(*begin)(size_t lane, const char *scope, StoreDurability durability, GError **error);
    void *(*acquire_reader)(GError **error);
    void (*release)(void *connection);
    /* One statement, whose text has a fixed address. Returns its rows, with _json columns as text.
     */
    json_t *(*run)(void *connection, Sql sql, GError **error);
    /* The same inside a transaction, with no rows. It may wait for the next `run` or `flush`, which
     * then fails in its place. */
    bool (*send)(void *connection, Sql sql, GError **error);
    bool (*flush)(void *connection, GError **error); /* NULL if nothing ever waits */
    /* Any number of statements, with no parameters and no rows. Nothing may be waiting. */
    bool (*run_script)(void *connection, const char *script, GError **error);
    /* For a database that replicas share: sends the bus's messages, inside a transaction. */
    bool (*publish)(void *connection, const json_t *messages, GError **error);
    void (*announce)(void); /* once that transaction has committed */
} StoreDriver;

/* Makes `driver` the store's, and migrates. */
bool store_start(const StoreDriver *driver, GError **error);
const StoreDriver *store_driver(void);
