#include "control/cluster/monitor.h"

#include "base/log.h"
#include "base/thread.h"
#include "cluster/settings.h"
#include "control/cluster/cluster.h"
#include "control/cluster/eviction.h"
#include "control/node/node.h"
#include "control/node/roster.h"
#include "control/operation/moves.h"
#include "control/operation/runner.h"
#include "control/template/catalog.h"
#include "store/bus.h"
#include "store/store.h"

#define ROUNDS_PER_LEASE 6
#define ROUND_MAX SECONDS(2)
/* In microseconds. A round reads every worker, so a fleet that joins must not start one for each.
 */
#define REST_PER_WORKER 250
#define MOVES_AT_ONCE 4 /* from each worker */
#define FIRST_CONTACT_TIMEOUT SECONDS(10)
#define RETRY_PAUSE SECONDS(30)

/* Of a sandbox `s` that nothing is being done to, and for which nothing has failed since $1. */
#define IS_AT_PEACE                                                                                \
    " s.deleted_at IS NULL AND s.id NOT IN (SELECT sandbox_id FROM builds"                         \
    " WHERE sandbox_id IS NOT NULL) AND NOT EXISTS (SELECT 1 FROM operations o"                    \
    " WHERE o.sandbox_id = s.id AND (o.completed_at IS NULL"                                       \
    " OR (o.state = 'failed' AND o.completed_at > $1)))"

static bool report_stranded(GError **error)
{
    auto_json json_t *rows =
        store_rows(SQL("SELECT s.id, s.node_id FROM sandboxes s WHERE s.node_id IN"
                       " (SELECT id FROM nodes WHERE is_lost = 1) AND s.deleted_at IS NULL"
                       " AND s.is_archived = 0 AND s.state <> 'failed' LIMIT 100"),
                   error);
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        if (node_is_lost(json_get_string(row, "node_id")))
            runner_report(json_get_string(row, "id"), json_get_string(row, "node_id"),
                          STATE_FAILED);
    }
    return rows != NULL;
}

static bool drain(const char *node_id, bool is_leaving, int64_t room, GError **error)
{
    auto_json json_t *rows =
        store_rows(SQL("SELECT s.id FROM sandboxes s WHERE s.node_id = $2"
                       " AND s.state <> 'failed' AND" IS_AT_PEACE " ORDER BY s.state, s.id",
                       SQL_INT(clock_now() - RETRY_PAUSE), SQL_TEXT(node_id)),
                   error);
    for (size_t i = 0; i < json_array_size(rows) && room > 0; i++) {
        bool is_queued = false;
        if (!moves_enqueue(json_get_string(json_array_get(rows, i), "id"), node_id, is_leaving,
                           &is_queued, error))
            return false;
        room -= is_queued;
    }
    return rows != NULL;
}

/* One that is busy may be on its way already, and a build's goes by itself. */
bool monitor_is_drain_blocked(const char *node_id, bool *ret, GError **error)
{
    auto_json json_t *rows = store_rows(
        SQL("SELECT s.id, CASE WHEN" IS_AT_PEACE " THEN 0 ELSE 1 END AS is_busy FROM sandboxes s"
            " WHERE s.node_id = $2 AND s.deleted_at IS NULL AND s.state <> 'failed'"
            " ORDER BY is_busy DESC",
            SQL_INT(INT64_MAX), SQL_TEXT(node_id)),
        error);
    bool is_blocked = json_array_size(rows) > 0;
    for (size_t i = 0; is_blocked && i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        g_autoptr(Sandbox) sandbox =
            json_get_int(row, "is_busy") ? NULL : sandbox_load(json_get_string(row, "id"), NULL);
        is_blocked = sandbox && g_str_equal(sandbox->node_id, node_id) && !moves_has_place(sandbox);
    }
    *ret = is_blocked;
    return rows != NULL;
}

static bool drain_all(GError **error)
{
    auto_json json_t *rows = store_rows(
        SQL("SELECT id, is_leaving, (SELECT count(DISTINCT s.id) FROM operations o JOIN sandboxes s"
            " ON s.id = o.sandbox_id WHERE o.completed_at IS NULL AND s.node_id = nodes.id) AS busy"
            " FROM nodes WHERE (is_draining = 1 OR is_leaving = 1) AND is_lost = 0"),
        error);
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        const char *id = json_get_string(row, "id");
        if (node_wait_ready(id, 0, NULL) &&
            !drain(id, json_get_int(row, "is_leaving"), MOVES_AT_ONCE - json_get_int(row, "busy"),
                   error))
            return false;
    }
    return rows != NULL;
}

/* Those that came to rest unasked, or while the bucket was down. */
static bool store_resting(GError **error)
{
    auto_json json_t *rows =
        store_rows(SQL("SELECT s.id, s.node_id FROM sandboxes s WHERE s.is_archived = 0"
                       " AND s.state IN ('suspended', 'stopped') AND" IS_AT_PEACE " LIMIT $2",
                       SQL_INT(clock_now() - RETRY_PAUSE), SQL_INT(MOVES_AT_ONCE)),
                   error);
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        if (node_wait_ready(json_get_string(row, "node_id"), 0, NULL) &&
            !moves_enqueue_store(json_get_string(row, "id"), error))
            return false;
    }
    return rows != NULL;
}

/* Those whose worker stopped with nowhere to send them. Each gets one try, and else waits for use.
 */
static bool wake_displaced(GError **error)
{
    auto_json json_t *rows =
        store_rows(SQL("SELECT s.id FROM sandboxes s WHERE s.reason = '" REASON_HOST_SHUTDOWN "'"
                       " AND s.deleted_at IS NULL AND s.is_archived = 1 AND NOT EXISTS (SELECT 1 "
                       "FROM operations o"
                       " WHERE o.sandbox_id = s.id AND (o.completed_at IS NULL"
                       " OR (o.state = 'failed' AND o.completed_at >= s.updated_at))) ORDER BY "
                       "random() LIMIT $1",
                       SQL_INT(MOVES_AT_ONCE)),
                   error);
    for (size_t i = 0; i < json_array_size(rows); i++)
        if (!moves_enqueue_wake(json_get_string(json_array_get(rows, i), "id"), error))
            return false;
    return rows != NULL;
}

bool monitor_review_seed(GError **error)
{
    auto_json json_t *row = store_row(
        SQL("SELECT seed_image FROM nodes WHERE is_lost = 0 AND seed_image IS NOT NULL"
            " AND NOT EXISTS (SELECT 1 FROM templates t JOIN tags ON template_id = t.id"
            " JOIN nodes n ON n.seed_image = digest WHERE organization_id = '' AND t.name = 'seed'"
            " AND tags.name = 'latest' AND n.is_lost = 0) ORDER BY id LIMIT 1"),
        error);
    const char *image = json_get_string(row, "seed_image");
    return row && (!image || catalog_register_seed(image, error));
}

static void *tend_forever(void *node_changes)
{
    int64_t period = MIN(cluster_lease() / ROUNDS_PER_LEASE, ROUND_MAX);
    for (bool was_well = true;; subscription_wait(node_changes, deadline_in(period))) {
        g_autoptr(GError) error = NULL;
        bool is_well = cluster_find_lost(&error) && monitor_review_seed(&error) &&
                       report_stranded(&error) && drain_all(&error) && store_resting(&error) &&
                       wake_displaced(&error);
        if (was_well && !is_well)
            log_warning("cannot tend the workers: %s", error->message);
        was_well = is_well;
        g_usleep(MIN(roster_size() * REST_PER_WORKER, period));
    }
    return NULL;
}

bool monitor_start(GError **error)
{
    Subscription *node_changes = bus_subscribe(TOPIC_NODES, "", error);
    if (!node_changes || !cluster_find_lost(error))
        return false;
    /* Or this replica would refuse its first requests for lack of a worker. */
    node_wait_first_contacts(deadline_in(FIRST_CONTACT_TIMEOUT));
    return eviction_start(error) && thread_start("node-monitor", tend_forever, node_changes, error);
}
