/* SQLite in WAL mode. Writers queue for the one writing connection, so none meets SQLite's sleeping
 * busy handler; readers have connections of their own, and never wait for an fsync. */
#include "base/cleanup.h"
#include "base/file.h"
#include "store/store.h"

#include <fcntl.h>
#include <sqlite3.h>

#define READER_COUNT 4
/* For another program's lock, such as a backup's. Those who queued meanwhile have waited too. */
#define BUSY_MILLISECONDS 10000
#define STILL_BUSY_MILLISECONDS 10

typedef struct {
    sqlite3 *database;
    GHashTable *statements; /* by the address of their text */
} Connection;

static Connection writer;
static Connection reader_connections[READER_COUNT];
static GAsyncQueue *readers;

static bool fail_sqlite(const Connection *connection, GError **error)
{
    int code = sqlite3_errcode(connection->database);
    if (code == SQLITE_BUSY)
        return fail(error, ERROR_UNAVAILABLE, "database: another program has locked it");
    /* SQLite calls it an I/O error when it is the log's index that cannot grow. */
    if (code == SQLITE_FULL ||
        (code == SQLITE_IOERR && sqlite3_system_errno(connection->database) == ENOSPC))
        return fail(error, ERROR_CAPACITY, "database: its disk is full");
    return fail(error, ERROR_INTERNAL, "database: %s", sqlite3_errmsg(connection->database));
}

static bool run_script(void *data, const char *script, GError **error)
{
    Connection *connection = data;
    return sqlite3_exec(connection->database, script, NULL, NULL, NULL) == SQLITE_OK ||
           fail_sqlite(connection, error);
}

static sqlite3_stmt *prepare(Connection *connection, const char *text, GError **error)
{
    sqlite3_stmt *statement = g_hash_table_lookup(connection->statements, text);
    if (statement)
        return statement;
    if (sqlite3_prepare_v3(connection->database, text, -1, SQLITE_PREPARE_PERSISTENT, &statement,
                           NULL) != SQLITE_OK) {
        fail_sqlite(connection, error);
        return NULL;
    }
    g_hash_table_insert(connection->statements, (void *)text, statement);
    return statement;
}

static int bind_value(sqlite3_stmt *statement, int place, const SqlValue *value)
{
    if (value->type == SQL_VALUE_INT)
        return sqlite3_bind_int64(statement, place, value->integer);
    if (value->type == SQL_VALUE_JSON && value->json)
        return sqlite3_bind_text(statement, place, json_format(value->json), -1, g_free);
    return sqlite3_bind_text(statement, place, value->text, -1, SQLITE_STATIC);
}

/* To SQLite, $2 is a name, and its place is that of its first use. */
static bool bind_values(sqlite3_stmt *statement, const SqlValue *values)
{
    int count = 0;
    while (values[count].type != SQL_VALUE_END)
        count++;
    g_assert(count == sqlite3_bind_parameter_count(statement));
    for (int place = 1; place <= count; place++) {
        int64_t number =
            g_ascii_strtoll(sqlite3_bind_parameter_name(statement, place) + 1, NULL, 10);
        g_assert(number >= 1 && number <= count);
        if (bind_value(statement, place, &values[number - 1]) != SQLITE_OK)
            return false;
    }
    return true;
}

static json_t *read_row(sqlite3_stmt *statement)
{
    json_t *row = json_object();
    for (int i = 0; i < sqlite3_column_count(statement); i++) {
        int type = sqlite3_column_type(statement, i);
        if (type != SQLITE_NULL)
            json_object_set_new_nocheck(
                row, sqlite3_column_name(statement, i),
                type == SQLITE_INTEGER
                    ? json_integer(sqlite3_column_int64(statement, i))
                    : json_text((const char *)sqlite3_column_text(statement, i)));
    }
    return row;
}

static json_t *run(void *data, Sql sql, GError **error)
{
    Connection *connection = data;
    sqlite3_stmt *statement = prepare(connection, sql.text, error);
    if (!statement)
        return NULL;
    auto_json json_t *rows = json_array();
    int status = bind_values(statement, sql.values) ? sqlite3_step(statement) : SQLITE_ERROR;
    for (; status == SQLITE_ROW; status = sqlite3_step(statement))
        json_array_append_new(rows, read_row(statement));
    bool is_done = status == SQLITE_DONE || fail_sqlite(connection, error);
    sqlite3_reset(statement);
    sqlite3_clear_bindings(statement);
    return is_done ? g_steal_pointer(&rows) : NULL;
}

static bool run_at_once(void *connection, Sql sql, GError **error)
{
    auto_json json_t *rows = run(connection, sql, error);
    return rows != NULL;
}

static void release(void *connection)
{
    if (connection != &writer)
        g_async_queue_push_front(readers, connection); /* its cache is the warmest */
}

/* The pragma acts when it is parsed, so it cannot be prepared. */
static void *begin(G_GNUC_UNUSED size_t lane, G_GNUC_UNUSED const char *scope,
                   StoreDurability durability, GError **error)
{
    const char *pragma =
        durability == STORE_DURABLE ? "PRAGMA synchronous = FULL" : "PRAGMA synchronous = NORMAL";
    bool has_begun =
        run_script(&writer, pragma, error) && run_at_once(&writer, SQL("BEGIN IMMEDIATE"), error);
    sqlite3_busy_timeout(writer.database, has_begun ? BUSY_MILLISECONDS : STILL_BUSY_MILLISECONDS);
    return has_begun ? &writer : NULL;
}

static void *acquire_reader(G_GNUC_UNUSED GError **error)
{
    return g_async_queue_pop(readers);
}

static bool connection_open(Connection *connection, const char *path, const char *pragmas,
                            GError **error)
{
    connection->statements = g_hash_table_new(NULL, NULL);
    if (sqlite3_open_v2(path, &connection->database, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX,
                        NULL) != SQLITE_OK)
        return fail_sqlite(connection, error);
    sqlite3_busy_timeout(connection->database, BUSY_MILLISECONDS);
    return run_script(connection, pragmas, error);
}

static bool open_connections(const char *path, GError **error)
{
    if (!connection_open(&writer, path,
                         "PRAGMA journal_mode = WAL; PRAGMA foreign_keys = ON;"
                         "PRAGMA temp_store = MEMORY",
                         error))
        return false;
    readers = g_async_queue_new();
    for (size_t i = 0; i < READER_COUNT; i++) {
        if (!connection_open(&reader_connections[i], path,
                             "PRAGMA query_only = ON; PRAGMA temp_store = MEMORY", error))
            return false;
        g_async_queue_push(readers, &reader_connections[i]);
    }
    return true;
}

bool store_open_sqlite(const char *path, GError **error)
{
    static const StoreDriver driver = {begin,       acquire_reader, release,   run,
                                       run_at_once, NULL,           run_script};
    /* SQLite would make the file readable by all. */
    int fd = file_open(path, O_RDWR | O_CREAT, 0600, error);
    if (fd < 0)
        return false;
    fd_clear(&fd);
    return (open_connections(path, error) && store_start(&driver, error)) ||
           fail_prefix(error, "%s", path);
}
