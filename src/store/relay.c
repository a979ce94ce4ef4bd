/* The bus between replicas. Messages are rows that commit with their transaction. A replica reads
 * those whose transactions had not ended at its last read, so it misses none, whatever the order of
 * commits and however long it was away.
 *
 * NOTIFY is only the bell. It is rung after the commit, since transactions that notify commit one
 * at a time across the whole server. If a replica dies between the two, the others' next look finds
 * the message. */
#include "base/id.h"
#include "base/log.h"
#include "base/thread.h"
#include "store/bus.h"
#include "store/postgres.h"

#include <poll.h>

#define MESSAGE_LIFETIME MINUTES(10)
#define RECONNECT_PAUSE MILLISECONDS(250)
#define LOOK_PERIOD SECONDS(1)
#define BELL_PAUSE MILLISECONDS(5)
#define SELECT_POSITION "SELECT txid_current_snapshot()::text AS snapshot, " POSTGRES_NOW " AS time"
/* $3 is for a standby that has taken over, which may give out again the ids of transactions that it
 * never heard of. The upper bound is for rows that were restored from another server's dump. */
#define LISTEN                                                                                     \
    "LISTEN space; PREPARE news (txid_snapshot, text, bigint) AS SELECT here.*, body FROM"         \
    " (" SELECT_POSITION " OFFSET 0) AS here LEFT JOIN messages ON sender <> $2"                   \
    " AND transaction_id < txid_snapshot_xmax(txid_current_snapshot())"                            \
    " AND (transaction_id >= txid_snapshot_xmax($1) OR sent_at > $3"                               \
    " OR transaction_id = ANY (ARRAY(SELECT txid_snapshot_xip($1)))) ORDER BY sent_at"

static const char *sender = "";
static Wakeup has_news;
/* Of the last read. */
static char *last_snapshot, *last_time;

bool relay_publish(void *connection, const json_t *messages, GError **error)
{
    return store_driver()->send(connection,
                                SQL("INSERT INTO messages (transaction_id, sender, sent_at, body)"
                                    " VALUES (txid_current(), $1, " POSTGRES_NOW ", $2)",
                                    SQL_TEXT(sender), SQL_JSON(messages)),
                                error);
}

void relay_ring(void)
{
    wakeup_send(&has_news);
}

static void *ring_forever(G_GNUC_UNUSED void *data)
{
    for (; wakeup_wait(&has_news, DEADLINE_NEVER); g_usleep(BELL_PAUSE))
        json_decref(
            postgres_run_apart(SQL("SELECT pg_notify('space', $1)", SQL_TEXT(sender)), NULL));
    return NULL;
}

static bool deliver_news(PGconn *server, bool is_after_gap)
{
    const char *values[] = {last_snapshot, sender, is_after_gap ? last_time : NULL};
    g_autoptr(PGresult) rows =
        PQexecPrepared(server, "news", G_N_ELEMENTS(values), values, NULL, NULL, 0);
    if (PQresultStatus(rows) != PGRES_TUPLES_OK)
        return false;
    g_free(last_snapshot);
    g_free(last_time);
    last_snapshot = g_strdup(PQgetvalue(rows, 0, 0));
    last_time = g_strdup(PQgetvalue(rows, 0, 1));
    for (int i = 0; i < PQntuples(rows); i++) {
        auto_json json_t *messages = json_loads(PQgetvalue(rows, i, 2), 0, NULL);
        bus_deliver_all(messages);
    }
    return true;
}

static bool await_bell(PGconn *server)
{
    for (Deadline deadline = deadline_in(LOOK_PERIOD);;) {
        bool has_rung = false;
        for (PGnotify *bell; (bell = PQnotifies(server)); PQfreemem(bell))
            has_rung |= !g_str_equal(bell->extra, sender);
        if (has_rung || deadline_poll_ms(deadline) == 0)
            return true;
        deadline_wait_fd(deadline, PQsocket(server), POLLIN);
        if (!PQconsumeInput(server))
            return false;
    }
}

static void *listen_forever(G_GNUC_UNUSED void *data)
{
    for (bool is_after_gap = false;; g_usleep(RECONNECT_PAUSE)) {
        g_autoptr(PGconn) server = postgres_connect(NULL);
        g_autoptr(PGresult) result = server ? PQexec(server, LISTEN) : NULL;
        if (PQresultStatus(result) != PGRES_COMMAND_OK)
            continue;
        while (deliver_news(server, is_after_gap) && await_bell(server))
            is_after_gap = false;
        log_warning("lost the database; connecting again");
        is_after_gap = true;
    }
    return NULL;
}

bool relay_start(GError **error)
{
    auto_json json_t *position = store_row(SQL(SELECT_POSITION), error);
    if (!position)
        return false;
    sender = random_hex(8);
    last_snapshot = g_strdup(json_get_string(position, "snapshot"));
    last_time = g_strdup_printf("%" PRId64, json_get_int(position, "time"));
    return thread_start("relay", listen_forever, NULL, error) &&
           thread_start("bell", ring_forever, NULL, error);
}

bool relay_forget_old(GError **error)
{
    auto_json json_t *rows = postgres_run_apart(
        SQL("DELETE FROM messages WHERE sent_at < (SELECT " POSTGRES_NOW " - $1)",
            SQL_INT(MESSAGE_LIFETIME)),
        error);
    return rows != NULL;
}
