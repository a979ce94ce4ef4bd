#include "store/replica.h"

#include "base/cleanup.h"
#include "base/id.h"
#include "base/log.h"
#include "base/thread.h"
#include "store/claim.h"
#include "store/postgres.h"

#include <signal.h>

#define RENEWALS_PER_LEASE 10

static int64_t lease_seconds = 15;

const Setting replica_settings[] = {
    {"replica-lease-seconds", SETTING_INT, &lease_seconds,
     "How long a replica may be silent before the others take over its work", 2, 300},
    {0},
};

static char *own_id;
static GMutex lock;
static GCond renewed;
static Deadline lease_end = DEADLINE_NEVER;
static Deadline may_judge_at; /* after an outage, the others get a lease's time to come back too */
static _Atomic bool is_leaving;

const char *replica_id(void)
{
    return own_id ? own_id : "";
}

static bool renew(GError **error)
{
    Deadline end = deadline_in(SECONDS(lease_seconds));
    auto_json json_t *rows = postgres_run_apart(
        SQL("UPDATE replicas SET expires_at = " POSTGRES_NOW " + $2 WHERE id = $1 RETURNING id",
            SQL_TEXT(own_id), SQL_INT(SECONDS(lease_seconds))),
        error);
    if (rows && json_array_size(rows) == 0 && !is_leaving) {
        log_error("this replica has lost its lease, and others have its work; starting afresh");
        (void)raise(SIGKILL);
    }
    SCOPE_LOCK(&lock);
    if (!rows || deadline_poll_ms(lease_end - SECONDS(lease_seconds) / 2) == 0)
        may_judge_at = deadline_in(SECONDS(lease_seconds));
    if (json_array_size(rows) > 0)
        lease_end = end;
    g_cond_broadcast(&renewed);
    return rows != NULL;
}

static bool may_judge(void)
{
    SCOPE_LOCK(&lock);
    return deadline_poll_ms(may_judge_at) == 0 &&
           deadline_poll_ms(lease_end - SECONDS(lease_seconds) / 2) > 0;
}

/* In the writers' queue, so that the one removed is not in the middle of a transaction. */
static bool remove_the_silent(GError **error)
{
    auto_json json_t *removed =
        may_judge() ? store_rows(SQL("DELETE FROM replicas WHERE expires_at < " POSTGRES_NOW
                                     " RETURNING id"),
                                 error)
                    : json_array();
    for (size_t i = 0; i < json_array_size(removed); i++)
        log_warning("%s has lost its lease", json_get_string(json_array_get(removed, i), "id"));
    return removed != NULL;
}

static bool tidy(GError **error)
{
    return remove_the_silent(error) && claims_drop_stale(error) && relay_forget_old(error);
}

static void *repeat_forever(void *data)
{
    const ReplicaSweep *sweep = data;
    for (bool was_well = true;;) {
        g_usleep(SECONDS(lease_seconds) / RENEWALS_PER_LEASE);
        g_autoptr(GError) error = NULL;
        bool is_well = (*sweep)(&error);
        if (was_well && !is_well)
            log_warning("%s", error->message);
        was_well = is_well;
    }
    return NULL;
}

bool replica_repeat(ReplicaSweep sweep, GError **error)
{
    return !own_id || thread_start("sweep", repeat_forever, g_memdup2(&sweep, sizeof sweep), error);
}

bool replica_join(GError **error)
{
    if (!store_is_shared())
        return true;
    own_id = id_new("replica_");
    lease_end = may_judge_at = deadline_in(SECONDS(lease_seconds));
    if (!store_run(SQL("INSERT INTO replicas (id, expires_at) VALUES ($1, " POSTGRES_NOW " + $2)",
                       SQL_TEXT(own_id), SQL_INT(SECONDS(lease_seconds))),
                   error))
        return false;
    postgres_fence(own_id);
    claims_share(own_id);
    return relay_start(error) && replica_repeat(renew, error) && replica_repeat(tidy, error);
}

void replica_leave(void)
{
    if (!own_id)
        return;
    is_leaving = true;
    store_run(SQL("DELETE FROM replicas WHERE id = $1", SQL_TEXT(own_id)), NULL);
}

void replica_await_lease(void)
{
    if (!own_id)
        return;
    SCOPE_LOCK(&lock);
    while (is_leaving || deadline_poll_ms(lease_end) == 0)
        g_cond_wait(&renewed, &lock);
}
