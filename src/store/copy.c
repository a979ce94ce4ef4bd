/* From SQLite to PostgreSQL, table by table, in one transaction. */
#include "store/store.h"

#define BATCH_ROWS 500

typedef struct {
    const StoreDriver *driver;
    void *connection;
} Source;

/* For text that holds the name of one of our own tables. */
static Sql sql_for_table(const char *before, const char *table, const char *after,
                         const SqlValue *values)
{
    g_autofree char *text = g_strconcat(before, table, after, NULL);
    return (Sql){g_intern_string(text), values};
}

static bool copy_table(const Source *source, const char *table, GError **error)
{
    g_autofree char *filling =
        g_strdup_printf(" SELECT * FROM json_populate_recordset(NULL::%s, $1::json)", table);
    for (int64_t place = INT64_MIN;;) {
        const SqlValue range[] = {SQL_INT(place), SQL_INT(BATCH_ROWS), {0}};
        auto_json json_t *rows =
            source->driver->run(source->connection,
                                sql_for_table("SELECT rowid AS copy_place, * FROM ", table,
                                              " WHERE rowid > $1 ORDER BY rowid LIMIT $2", range),
                                error);
        if (json_array_size(rows) == 0)
            return rows != NULL;
        const SqlValue batch[] = {SQL_JSON(rows), {0}};
        auto_json json_t *none =
            store_rows(sql_for_table("INSERT INTO ", table, filling, batch), error);
        if (!none)
            return fail_prefix(error, "table %s", table);
        place = json_get_int(json_array_get(rows, json_array_size(rows) - 1), "copy_place");
    }
}

static bool check_is_empty(GError **error)
{
    auto_json json_t *used = store_rows(
        SQL("SELECT id FROM master_keys UNION ALL SELECT id FROM organizations LIMIT 1"), error);
    return used && (json_array_size(used) == 0 ||
                    fail(error, ERROR_CONFLICT, "the PostgreSQL database is in use already"));
}

/* In the order in which they were made, a table comes after those that it refers to. */
static bool copy_tables(const Source *source, GError **error)
{
    auto_json json_t *tables = source->driver->run(
        source->connection,
        SQL("SELECT name FROM sqlite_master WHERE type = 'table' AND name <> 'migrations'"
            " AND name NOT LIKE 'sqlite%' ORDER BY rowid"),
        error);
    g_autoptr(Transaction) transaction = tables ? store_begin(STORE_DURABLE, error) : NULL;
    if (!transaction || !check_is_empty(error))
        return false;
    for (size_t i = 0; i < json_array_size(tables); i++)
        if (!copy_table(source, json_get_string(json_array_get(tables, i), "name"), error))
            return false;
    return store_commit(transaction, error);
}

bool store_copy_to_postgres(const char *sqlite_path, const char *url, GError **error)
{
    if (!store_open_sqlite(sqlite_path, error))
        return false;
    Source source = {store_driver(), store_driver()->acquire_reader(error)};
    /* The checkpoint leaves all of the old database in its one file. */
    return source.driver->run_script(source.connection, "PRAGMA wal_checkpoint(TRUNCATE)", error) &&
           store_open_postgres(url, error) && copy_tables(&source, error);
}
