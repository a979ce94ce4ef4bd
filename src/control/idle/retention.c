#include "control/idle/retention.h"

#include "base/log.h"
#include "base/thread.h"
#include "control/audit/audit.h"
#include "control/files/replay.h"
#include "control/idle/uptime.h"
#include "control/sandbox/snapshot.h"
#include "control/workspace/workspace.h"
#include "store/bus.h"
#include "store/store.h"

#define PERIOD MINUTES(1)
#define IDEMPOTENCY_LIFETIME HOURS(24)
#define BATCH 200 /* rows in one transaction, so that requests do not wait for long */

static int64_t history_days = 7;

const Setting retention_settings[] = {
    {"history-days", SETTING_INT, &history_days,
     "For how long complete operations and deleted sandboxes are remembered", 2, 36500},
    {0},
};

/* Deletes a batch, and returns a row for each. */
typedef json_t *(*BatchFunc)(const void *data, GError **error);

static json_t *run_sql(const void *sql, GError **error)
{
    return store_rows(*(const Sql *)sql, error);
}

static json_t *forget_sandboxes(const void *horizon, GError **error)
{
    return sandbox_forget_deleted(*(const int64_t *)horizon, BATCH, error);
}

static bool forget(BatchFunc delete_batch, const void *data, GError **error)
{
    for (;;) {
        g_autoptr(Transaction) transaction = store_begin(STORE_LAZY, error);
        auto_json json_t *rows = transaction ? delete_batch(data, error) : NULL;
        if (!rows || !store_commit(transaction, error))
            return false;
        if (json_array_size(rows) == 0)
            return true;
        g_usleep(MILLISECONDS(10));
    }
}

#define FORGET(table, column, time)                                                                \
    forget(run_sql,                                                                                \
           &SQL("DELETE FROM " table " WHERE id IN (SELECT id FROM " table " WHERE " column        \
                " < $1"                                                                            \
                " LIMIT $2) RETURNING id",                                                         \
                SQL_INT(time), SQL_INT(BATCH)),                                                    \
           error)

static bool forget_old_rows(GError **error)
{
    int64_t now = clock_now();
    int64_t horizon = uptime_ago(history_days * HOURS(24));
    return FORGET("idempotency_keys", "created_at", uptime_ago(IDEMPOTENCY_LIFETIME)) &&
           FORGET("file_keys", "used_at", uptime_ago(FILE_KEY_LIFETIME)) &&
           FORGET("sessions", "expires_at", now) && FORGET("port_passes", "expires_at", now) &&
           FORGET("e2b_builds", "created_at", horizon) && FORGET("sign_ins", "expires_at", now) &&
           FORGET("operations", "completed_at", horizon) && workspace_expire(error) &&
           forget(forget_sandboxes, &horizon, error) && audit_prune(error);
}

static void *tidy_forever(void *snapshot_changes)
{
    for (Deadline next_round = 0;; subscription_wait(snapshot_changes, next_round)) {
        g_autoptr(GError) error = NULL;
        if (!snapshot_collect(&error))
            log_warning("%s", error->message);
        if (deadline_poll_ms(next_round) > 0)
            continue;
        next_round = deadline_in(PERIOD);
        g_clear_error(&error);
        if (!forget_old_rows(&error))
            log_warning("cannot forget old rows: %s", error->message);
    }
    return NULL;
}

bool retention_start(GError **error)
{
    Subscription *snapshot_changes = bus_subscribe(TOPIC_SNAPSHOTS, "", error);
    return snapshot_changes && thread_start("retention", tidy_forever, snapshot_changes, error);
}
