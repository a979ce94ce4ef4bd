/* What the store needs of a database. */
#pragma once

#include "store/store.h"

typedef struct {
    /* Each gives a connection that is the caller's until `release`. That of `begin` is in a
     * transaction, which the store ends with COMMIT or ROLLBACK before it begins another. */
    void *(*begin)(StoreDurability durability, GError **error);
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
} StoreDriver;

/* Makes `driver` the store's, and migrates. */
bool store_start(const StoreDriver *driver, GError **error);
const StoreDriver *store_driver(void);
