#include "control/cluster/eviction.h"

#include "base/log.h"
#include "base/thread.h"
#include "cluster/settings.h"
#include "control/builds/cache.h"
#include "control/idle/uptime.h"
#include "control/node/archives.h"
#include "control/node/node.h"
#include "control/operation/moves.h"
#include "store/store.h"

#define BATCH 16         /* of each kind, from one worker in one round */
#define SHORT_OF_DISK 10 /* percent that is free */

/* Of a copy `c` on the node $1. A sandbox keeps its image, without which its next archive would
 * hold all of its disk. So does a build, and the cache of builds. */
#define IS_EVICTABLE                                                                               \
    " EXISTS (SELECT 1 FROM archives a WHERE a.name = c.name AND a.state = 'ready')"               \
    " AND NOT EXISTS (SELECT 1 FROM nodes WHERE id = $1"                                           \
    " AND c.name = 'images/' || substr(seed_image, 8))"                                            \
    " AND c.name NOT IN (SELECT 'images/' || substr(r.image, 8) FROM sandboxes s JOIN releases r"  \
    " ON r.digest = s.template_digest WHERE s.node_id = $1 AND s.deleted_at IS NULL"               \
    " AND s.arriving_from IS NULL)"                                                                \
    " AND c.name NOT IN (SELECT 'images/' || substr(id, 8) FROM build_files WHERE node_id = $1"    \
    " AND (state <> 'unused' OR id IN (SELECT file_id FROM build_pins)))"

static bool evict_copies(const char *node_id, const json_t *warm, int64_t horizon, GError **error)
{
    auto_json json_t *rows = store_rows(
        SQL("SELECT name FROM copies c WHERE node_id = $1"
            " AND (is_leaving = 1 OR (used_at < $2 AND" IS_EVICTABLE ")) ORDER BY used_at LIMIT $3",
            SQL_TEXT(node_id), SQL_INT(horizon), SQL_INT(BATCH + json_object_size(warm))),
        error);
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const char *name = json_get_string(json_array_get(rows, i), "name");
        if (json_get_int(warm, name) == 0 && !archives_evict(node_id, name, horizon, error))
            return false;
    }
    return rows != NULL;
}

static bool evict_sandboxes(const char *node_id, int64_t horizon, GError **error)
{
    auto_json json_t *rows =
        store_rows(SQL("SELECT id FROM sandboxes WHERE node_id = $1 AND deleted_at IS NULL"
                       " AND is_archived = 1 AND arriving_from IS NULL AND updated_at < $2"
                       " ORDER BY updated_at LIMIT $3",
                       SQL_TEXT(node_id), SQL_INT(horizon), SQL_INT(BATCH)),
                   error);
    for (size_t i = 0; i < json_array_size(rows); i++)
        if (!moves_shelve(json_get_string(json_array_get(rows, i), "id"), error))
            return false;
    return rows != NULL;
}

static bool evict_from(const json_t *node, GError **error)
{
    const char *id = json_get_string(node, "id");
    const json_t *info = json_object_get(node, "info_json");
    const json_t *disk = json_object_get(info, "disk");
    bool is_short =
        100 * json_get_int(disk, "free_mib") < SHORT_OF_DISK * json_get_int(disk, "total_mib");
    int64_t horizon = uptime_ago(cluster_cache_time(is_short));
    return evict_sandboxes(id, horizon, error) && cache_drop_released(id, error) &&
           evict_copies(id, json_object_get(info, "warm"), horizon, error);
}

static void *evict_forever(G_GNUC_UNUSED void *data)
{
    for (;; g_usleep((gulong)MIN(cluster_lease(), cluster_cache_time(false)))) {
        auto_json json_t *nodes =
            store_rows(SQL("SELECT id, info_json FROM nodes WHERE is_lost = 0"), NULL);
        for (size_t i = 0; i < json_array_size(nodes); i++) {
            const json_t *node = json_array_get(nodes, i);
            const char *id = json_get_string(node, "id");
            g_autoptr(GError) error = NULL;
            /* An older worker could lose a checkpoint that is fetched just as it is collected. */
            if (node_wait_ready(id, 0, NULL) && node_protocol(id) >= PROTOCOL_0_2 &&
                !evict_from(node, &error))
                log_warning("cannot evict from %s: %s", id, error->message);
        }
    }
    return NULL;
}

bool eviction_start(GError **error)
{
    return thread_start("eviction", evict_forever, NULL, error);
}
