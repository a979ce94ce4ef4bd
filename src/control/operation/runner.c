#include "control/operation/runner.h"

#include "base/cleanup.h"
#include "base/log.h"
#include "control/operation/job_run.h"
#include "control/operation/preempt.h"
#include "control/operation/reconcile.h"
#include "store/bus.h"
#include "store/claim.h"
#include "store/replica.h"
#include "store/store.h"

#define SPARE_THREADS 8
#define PAUSE_AFTER_FAULT SECONDS(1)
#define PAUSE_WHILE_CLAIMED MILLISECONDS(200)

/* The work that has come for a sandbox since its thread last looked. */
typedef struct {
    bool is_new;
    SandboxState reported;
    const char *node_id; /* interned */
} Work;

static GMutex lock;
static GHashTable *busy; /* Work by sandbox id, for each sandbox that has a thread */
static GThreadPool *threads;

void runner_report(const char *sandbox_id, const char *node_id, SandboxState state)
{
    SCOPE_LOCK(&lock);
    Work *work = g_hash_table_lookup(busy, sandbox_id);
    if (!work) {
        work = g_new0(Work, 1);
        g_hash_table_insert(busy, g_strdup(sandbox_id), work);
        g_thread_pool_push(threads, g_strdup(sandbox_id), NULL);
    }
    work->is_new = true;
    if (state != STATE_NONE)
        *work = (Work){true, state, g_intern_string(node_id)};
}

static void on_queued(const char *sandbox_id)
{
    runner_report(sandbox_id, NULL, STATE_NONE);
}

/* The replica that made a sandbox has reserved it. */
static void on_created(const char *sandbox_id)
{
    if (!store_is_shared() || claim_is_reserved(sandbox_id))
        on_queued(sandbox_id);
}

/* False once there is none, and the sandbox no longer has a thread. */
static bool take_work(const char *sandbox_id, Work *ret)
{
    SCOPE_LOCK(&lock);
    Work *work = g_hash_table_lookup(busy, sandbox_id);
    *ret = *work;
    *work = (Work){0};
    if (!ret->is_new)
        g_hash_table_remove(busy, sandbox_id);
    return ret->is_new;
}

static bool do_work(const char *sandbox_id, const Work *work, GError **error)
{
    g_autoptr(GPtrArray) pending = operation_list_pending(sandbox_id, error);
    if (!pending)
        return false;
    for (guint i = 0; i < pending->len; i++)
        if (!job_run(pending->pdata[i], error))
            return false;
    return work->reported == STATE_NONE ||
           reconcile_sandbox(sandbox_id, work->node_id, work->reported, error);
}

static bool look_for_work(const char *sandbox_id, const Work *work, bool *ret_has_any,
                          GError **error)
{
    auto_json json_t *row = store_row(
        SQL("SELECT state, node_id, (SELECT count(*) FROM operations WHERE sandbox_id = $1"
            " AND completed_at IS NULL) AS pending FROM sandboxes WHERE id = $1",
            SQL_TEXT(sandbox_id)),
        error);
    bool agrees = state_from_name(json_get_string(row, "state")) == work->reported &&
                  g_strcmp0(json_get_string(row, "node_id"), work->node_id) == 0;
    *ret_has_any = json_get_int(row, "pending") > 0 || (work->reported != STATE_NONE && !agrees);
    return row != NULL;
}

/* Every replica hears of each operation, so one can be left to whichever has the claim. That one
 * may not have had a worker's report, which therefore waits its turn. */
static bool do_shared_work(const char *sandbox_id, const Work *work, GError **error)
{
    for (bool has_any = true;
         claim_is_reserved(sandbox_id) || look_for_work(sandbox_id, work, &has_any, error);
         g_usleep(PAUSE_WHILE_CLAIMED)) {
        if (!has_any)
            return true;
        g_autoptr(GError) cause = NULL;
        g_autoptr(Claim) claim = claim_take(sandbox_id, 0, &cause);
        if (claim)
            return do_work(sandbox_id, work, error);
        if (!error_is(cause, ERROR_CONFLICT))
            return fail(error, error_code(cause), "%s", cause->message);
        if (work->reported == STATE_NONE)
            return true;
    }
    return false;
}

static void serve_sandbox(void *data, G_GNUC_UNUSED void *pool_data)
{
    g_autofree char *sandbox_id = data;
    for (Work work; take_work(sandbox_id, &work);) {
        g_autoptr(GError) error = NULL;
        while (!(store_is_shared() ? do_shared_work : do_work)(sandbox_id, &work, &error)) {
            log_error("%s: %s; trying again", sandbox_id, error->message);
            g_clear_error(&error);
            g_usleep(PAUSE_AFTER_FAULT);
        }
    }
}

static bool take_up_unclaimed(GError **error)
{
    auto_json json_t *rows =
        store_rows(SQL("SELECT DISTINCT sandbox_id FROM operations WHERE completed_at IS NULL"
                       " AND sandbox_id NOT IN (SELECT id FROM claims)"),
                   error);
    for (size_t i = 0; i < json_array_size(rows); i++)
        on_queued(json_get_string(json_array_get(rows, i), "sandbox_id"));
    return rows != NULL;
}

bool runner_start(GError **error)
{
    busy = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    /* No limit, since a fork's thread waits for its children's. */
    threads = g_thread_pool_new(serve_sandbox, NULL, -1, FALSE, NULL);
    g_thread_pool_set_max_unused_threads(SPARE_THREADS);
    g_thread_pool_set_max_idle_time(0);
    bus_listen(TOPIC_QUEUED, on_queued);
    bus_listen(TOPIC_CREATED, on_created);
    return take_up_unclaimed(error) && replica_repeat(take_up_unclaimed, error) &&
           preempt_start(error);
}
