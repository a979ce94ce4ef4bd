/* What the store needs of a database. */
#pragma once

#include "store/store.h"

typedef struct {
    /* Each gives a connection for this thread alone, until `release`. That of `begin` is in a
     * transaction, which the store ends with COMMIT or ROLLBACK. */
    void *(*begin)(StoreDurability durability, GError **error);
    void *(*acquire_reader)(GError **error);
    void (*release)(void *connection);
    /* One statement, whose text has a fixed address. Returns its rows, with _json columns as text.
     */
    json_t *(*run)(void *connection, Sql sql, GError **error);
    /* Any number of statements, with no parameters and no rows. */
    bool (*run_script)(void *connection, const char *script, GError **error);
    /* For a database that replicas share: adds the bus's messages to the thread's transaction. */
    bool (*publish)(const json_t *messages, GError **error);
} StoreDriver;

/* Makes `driver` the store's, and migrates. */
bool store_start(const StoreDriver *driver, GError **error);
const StoreDriver *store_driver(void);
