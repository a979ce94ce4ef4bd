/* PostgreSQL. A transaction with no scope holds the writers' advisory lock alone, as under SQLite.
 * One with a scope shares that lock, and then takes its scope's. So what a transaction has read
 * stays true until it commits. Two scopes seldom write the same rows; if they deadlock on them, the
 * server fails one. Readers never wait. Connections are made when they are needed, and again after
 * they break.
 *
 * Statements go in a pipeline, so one whose rows nobody wants costs no round trip. */
#include "store/postgres.h"

#include "base/clock.h"

#include <poll.h>

#define READER_COUNT 8
#define WRITERS_LOCK "495790613349" /* "space" */
#define STARTUP_PATIENCE SECONDS(30)

enum {
    TYPE_BIGINT = 20,
    TYPE_INTEGER = 23,
    TYPE_TEXT = 25,
    TYPE_NUMERIC = 1700,
};

typedef struct {
    PGconn *server;         /* NULL until it is needed */
    GHashTable *statements; /* their names, by the address of their text */
    int waiting_count;      /* of statements in the pipeline */
    bool is_spoiled;
    bool is_reader;
} Connection;

static const char *database_url;
static const char *fenced_replica_id;
static Connection writers[STORE_LANE_COUNT];
static Connection reader_connections[READER_COUNT];
static GAsyncQueue *readers;

static bool fail_with(ErrorCode code, const char *message, GError **error)
{
    g_autofree char *line = g_strstrip(g_strdelimit(g_strdup(message), "\n\t", ' '));
    return fail(error, code, "database: %s", line);
}

/* The URL comes last, so that it can override the rest. libpq would look for a client certificate
 * in root's home, and give up when it may not. */
static const char *const option_names[] = {"application_name",
                                           "connect_timeout",
                                           "tcp_user_timeout",
                                           "keepalives_idle",
                                           "keepalives_interval",
                                           "client_encoding",
                                           "sslcert",
                                           "target_session_attrs",
                                           "dbname",
                                           NULL};
#define OPTION_VALUES                                                                              \
    ((const char *const[]){"space", "5", "10000", "5", "2", "UTF8", "/dev/null/none",              \
                           "read-write", database_url, NULL})

/* libpq would print it. One that matters comes again, as the next statement's error. */
static void ignore_notice(G_GNUC_UNUSED void *data, G_GNUC_UNUSED const char *message)
{
}

/* The timeout takes the writers' lock from a replica that has frozen or been cut off. The rest has
 * a statement planned once, and on an index even if its table is still small at that time. */
#define SESSION_SETTINGS                                                                           \
    "SET idle_in_transaction_session_timeout = '10s'; SET plan_cache_mode = force_generic_plan;"   \
    " SET enable_seqscan = off; SET jit = off"

PGconn *postgres_connect(GError **error)
{
    g_autoptr(PGconn) server = PQconnectdbParams(option_names, OPTION_VALUES, true);
    PQsetNoticeProcessor(server, ignore_notice, NULL);
    g_autoptr(PGresult) result =
        PQstatus(server) == CONNECTION_OK ? PQexec(server, SESSION_SETTINGS) : NULL;
    if (PQresultStatus(result) == PGRES_COMMAND_OK)
        return g_steal_pointer(&server);
    fail_with(ERROR_UNAVAILABLE, PQerrorMessage(server), error);
    return NULL;
}

static bool is_broken(const Connection *connection)
{
    return connection->is_spoiled || PQstatus(connection->server) != CONNECTION_OK;
}

/* An idle connection has something to read only when the server has said farewell. */
static bool make_usable(Connection *connection, GError **error)
{
    if (!is_broken(connection) && deadline_wait_fd(0, PQsocket(connection->server), POLLIN) == 0)
        return true;
    PQfinish(connection->server);
    g_clear_pointer(&connection->statements, g_hash_table_unref);
    *connection =
        (Connection){postgres_connect(error), g_hash_table_new_full(NULL, NULL, NULL, g_free),
                     .is_reader = connection->is_reader};
    return connection->server != NULL;
}

static bool has_succeeded(const PGresult *result)
{
    return PQresultStatus(result) == PGRES_COMMAND_OK || PQresultStatus(result) == PGRES_TUPLES_OK;
}

static bool check(Connection *connection, const PGresult *result, GError **error)
{
    if (has_succeeded(result))
        return true;
    const char *state = PQresultErrorField(result, PG_DIAG_SQLSTATE);
    const char *message = PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY);
    /* A later version has added columns to what was prepared, or this server is now a standby. */
    connection->is_spoiled |= !state || g_str_equal(state, "0A000") || g_str_equal(state, "25006");
    if (!state || is_broken(connection))
        return fail_with(ERROR_UNAVAILABLE, PQerrorMessage(connection->server), error);
    if (g_str_equal(state, "22021"))
        return fail(error, ERROR_INVALID, "text must be valid UTF-8");
    return fail_with(g_str_equal(state, "53100") ? ERROR_CAPACITY : ERROR_INTERNAL, message, error);
}

/* Text must sort byte by byte, as in SQLite, whatever the database's locale. */
static bool run_script(void *data, const char *script, GError **error)
{
    Connection *connection = data;
    g_auto(GStrv) parts = g_regex_split_simple("\\bTEXT\\b", script, 0, 0);
    g_autofree char *text = g_strjoinv("TEXT COLLATE \"C\"", parts);
    g_autoptr(PGresult) result = PQexec(connection->server, text);
    return check(connection, result, error);
}

/* Runs what is in the pipeline. *ret is the last result, or the first failure. */
static bool collect(Connection *connection, PGresult **ret, GError **error)
{
    PGconn *server = connection->server;
    if (connection->waiting_count == 0)
        return true;
    bool is_sent = PQpipelineSync(server);
    for (int left = connection->waiting_count; is_sent && left > 0; left--) {
        g_autoptr(PGresult) result = PQgetResult(server);
        PQclear(PQgetResult(server)); /* the NULL that follows each statement's result */
        if (*ret && !has_succeeded(*ret))
            continue;
        PQclear(*ret);
        *ret = g_steal_pointer(&result);
    }
    connection->waiting_count = 0;
    /* Outside of a transaction, it is this that commits. */
    g_autoptr(PGresult) end = is_sent ? PQgetResult(server) : NULL;
    bool has_ended = PQresultStatus(end) == PGRES_PIPELINE_SYNC && PQexitPipelineMode(server);
    return check(connection, has_ended ? *ret : NULL, error);
}

static bool flush(void *connection, GError **error)
{
    g_autoptr(PGresult) last = NULL;
    return collect(connection, &last, error);
}

static const char *prepare(Connection *connection, Sql sql, GError **error)
{
    const char *known = g_hash_table_lookup(connection->statements, sql.text);
    if (known)
        return known;
    if (!flush(connection, error))
        return NULL;
    g_autoptr(GArray) types = g_array_new(FALSE, FALSE, sizeof(Oid));
    for (const SqlValue *value = sql.values; value->type != SQL_VALUE_END; value++)
        g_array_append_vals(types, &(Oid){value->type == SQL_VALUE_INT ? TYPE_BIGINT : TYPE_TEXT},
                            1);
    g_autofree char *name = g_strdup_printf("s%u", g_hash_table_size(connection->statements));
    g_autoptr(PGresult) result =
        PQprepare(connection->server, name, sql.text, (int)types->len, (void *)types->data);
    if (!check(connection, result, error))
        return NULL;
    g_hash_table_insert(connection->statements, (void *)sql.text, name);
    return g_steal_pointer(&name);
}

static char *format_value(const SqlValue *value)
{
    if (value->type == SQL_VALUE_INT)
        return g_strdup_printf("%" PRId64, value->integer);
    return value->json ? json_format(value->json) : g_strdup(value->text);
}

static json_t *read_row(const PGresult *result, int place)
{
    json_t *row = json_object();
    for (int i = 0; i < PQnfields(result); i++) {
        if (PQgetisnull(result, place, i))
            continue;
        Oid type = PQftype(result, i);
        const char *text = PQgetvalue(result, place, i);
        bool is_number = type == TYPE_BIGINT || type == TYPE_INTEGER || type == TYPE_NUMERIC;
        json_object_set_new_nocheck(row, PQfname(result, i),
                                    is_number ? json_integer(g_ascii_strtoll(text, NULL, 10))
                                              : json_text(text));
    }
    return row;
}

static bool send_statement(void *data, Sql sql, GError **error)
{
    Connection *connection = data;
    const char *name = prepare(connection, sql, error);
    if (!name)
        return false;
    g_autoptr(GPtrArray) values = g_ptr_array_new_with_free_func(g_free);
    for (const SqlValue *value = sql.values; value->type != SQL_VALUE_END; value++)
        g_ptr_array_add(values, format_value(value));
    if (!PQenterPipelineMode(connection->server) ||
        !PQsendQueryPrepared(connection->server, name, (int)values->len,
                             (const char *const *)values->pdata, NULL, NULL, 0))
        return check(connection, NULL, error);
    connection->waiting_count++;
    return true;
}

static json_t *run(void *connection, Sql sql, GError **error)
{
    g_autoptr(PGresult) result = NULL;
    if (!send_statement(connection, sql, error) || !collect(connection, &result, error))
        return NULL;
    json_t *rows = json_array();
    for (int i = 0; i < PQntuples(result); i++)
        json_array_append_new(rows, read_row(result, i));
    return rows;
}

static void release(void *data)
{
    Connection *connection = data;
    if (is_broken(connection) || PQtransactionStatus(connection->server) != PQTRANS_IDLE) {
        PQfinish(connection->server); /* and with it any lock */
        connection->server = NULL;
    }
    if (connection->is_reader)
        g_async_queue_push_front(readers, connection);
}

static bool check_lease(Connection *writer, GError **error)
{
    auto_json json_t *rows = run(
        writer, SQL("SELECT id FROM replicas WHERE id = $1", SQL_TEXT(fenced_replica_id)), error);
    return rows && (json_array_size(rows) > 0 ||
                    fail(error, ERROR_UNAVAILABLE, "this replica has lost its lease"));
}

static bool take_locks(Connection *writer, const char *scope, GError **error)
{
    if (!scope)
        return send_statement(writer, SQL("SELECT pg_advisory_xact_lock(" WRITERS_LOCK ")"), error);
    return send_statement(writer, SQL("SELECT pg_advisory_xact_lock_shared(" WRITERS_LOCK ")"),
                          error) &&
           send_statement(
               writer,
               SQL("SELECT pg_advisory_xact_lock(hashtextextended($1, 0))", SQL_TEXT(scope)),
               error);
}

static bool join_writers(Connection *writer, const char *scope, StoreDurability durability,
                         GError **error)
{
    return send_statement(writer, SQL("BEGIN ISOLATION LEVEL READ COMMITTED"), error) &&
           (durability == STORE_DURABLE ||
            send_statement(writer, SQL("SET LOCAL synchronous_commit = off"), error)) &&
           take_locks(writer, scope, error) &&
           (fenced_replica_id ? check_lease(writer, error) : flush(writer, error));
}

static void *begin(size_t lane, const char *scope, StoreDurability durability, GError **error)
{
    Connection *writer = &writers[lane];
    if (make_usable(writer, error) && join_writers(writer, scope, durability, error))
        return writer;
    release(writer);
    return NULL;
}

static void *acquire_reader(GError **error)
{
    Connection *connection = g_async_queue_pop(readers);
    if (make_usable(connection, error))
        return connection;
    release(connection);
    return NULL;
}

json_t *postgres_run_apart(Sql sql, GError **error)
{
    Connection *connection = acquire_reader(error);
    if (!connection)
        return NULL;
    json_t *rows = run(connection, sql, error);
    release(connection);
    return rows;
}

void postgres_fence(const char *replica_id)
{
    fenced_replica_id = replica_id;
}

/* libpq's own message would quote the URL, and so its password. */
bool store_check_url(const char *url, GError **error)
{
    PQconninfoOption *options = PQconninfoParse(url, NULL);
    bool is_valid =
        options && (g_str_has_prefix(url, "postgresql://") || g_str_has_prefix(url, "postgres://"));
    PQconninfoFree(options);
    return is_valid || fail(error, ERROR_INVALID,
                            "the database must be a URL like postgresql://USER:PASSWORD@HOST/NAME");
}

bool store_open_postgres(const char *url, GError **error)
{
    static const StoreDriver driver = {begin,      acquire_reader, release,
                                       run,        send_statement, flush,
                                       run_script, relay_publish,  relay_ring};
    if (!store_check_url(url, error))
        return false;
    database_url = g_intern_string(url);
    readers = g_async_queue_new();
    for (size_t i = 0; i < READER_COUNT; i++) {
        reader_connections[i].is_reader = true;
        g_async_queue_push(readers, &reader_connections[i]);
    }
    Deadline patience = deadline_in(store_is_only_looking() ? 0 : STARTUP_PATIENCE);
    while (PQpingParams(option_names, OPTION_VALUES, true) != PQPING_OK &&
           deadline_poll_ms(patience) > 0)
        g_usleep(MILLISECONDS(250));
    return store_start(&driver, error);
}
