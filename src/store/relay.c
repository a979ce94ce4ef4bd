/* The bus between replicas. NOTIFY reaches only those that are connected, so it is just the bell:
 * messages are rows, and a replica that comes back reads on from where it was. */
#include "base/log.h"
#include "base/thread.h"
#include "store/bus.h"
#include "store/postgres.h"

#include <poll.h>

#define MESSAGE_LIFETIME MINUTES(10)
#define RECONNECT_PAUSE MILLISECONDS(250)
#define LISTEN                                                                                     \
    "LISTEN space; PREPARE news AS SELECT id, body FROM messages WHERE id > $1 ORDER BY id"

static int64_t last_id;

bool relay_publish(void *connection, const json_t *messages, GError **error)
{
    return store_driver()->send(
        connection,
        SQL("INSERT INTO messages (id, body) SELECT greatest(" POSTGRES_NOW
            ", max(id) + 1), $1 FROM messages RETURNING pg_notify('space', '')",
            SQL_JSON(messages)),
        error);
}

static bool deliver_news(PGconn *server)
{
    g_autofree char *after = g_strdup_printf("%" PRId64, last_id);
    g_autoptr(PGresult) rows =
        PQexecPrepared(server, "news", 1, (const char *[]){after}, NULL, NULL, 0);
    for (int i = 0; i < PQntuples(rows); i++) {
        last_id = g_ascii_strtoll(PQgetvalue(rows, i, 0), NULL, 10);
        auto_json json_t *messages = json_loads(PQgetvalue(rows, i, 1), 0, NULL);
        bus_deliver_all(messages);
    }
    return PQresultStatus(rows) == PGRES_TUPLES_OK;
}

static bool await_bell(PGconn *server)
{
    for (;;) {
        bool has_rung = false;
        for (PGnotify *bell; (bell = PQnotifies(server)); has_rung = true)
            PQfreemem(bell);
        if (has_rung)
            return true;
        deadline_wait_fd(DEADLINE_NEVER, PQsocket(server), POLLIN);
        if (!PQconsumeInput(server))
            return false;
    }
}

static void *listen_forever(G_GNUC_UNUSED void *data)
{
    for (;; g_usleep(RECONNECT_PAUSE)) {
        g_autoptr(PGconn) server = postgres_connect(NULL);
        g_autoptr(PGresult) result = server ? PQexec(server, LISTEN) : NULL;
        if (PQresultStatus(result) != PGRES_COMMAND_OK)
            continue;
        while (deliver_news(server) && await_bell(server))
            ;
        log_warning("lost the database; connecting again");
    }
    return NULL;
}

bool relay_start(GError **error)
{
    auto_json json_t *last = store_row(SQL("SELECT max(id) AS id FROM messages"), error);
    last_id = json_get_int(last, "id");
    return last && thread_start("relay", listen_forever, NULL, error);
}

/* The newest stays, so that ids rise even if the clock is set back. */
bool relay_forget_old(GError **error)
{
    auto_json json_t *rows = postgres_run_apart(
        SQL("DELETE FROM messages WHERE id < (SELECT max(id) FROM messages) - $1",
            SQL_INT(MESSAGE_LIFETIME)),
        error);
    return rows != NULL;
}
