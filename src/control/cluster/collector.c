#include "control/cluster/collector.h"

#include "base/log.h"
#include "base/thread.h"
#include "cluster/archive.h"
#include "control/cluster/cluster.h"
#include "control/idle/uptime.h"
#include "control/node/node.h"
#include "rpc/image_methods.h"
#include "store/store.h"

#include <string.h>

/* Between finding or making an archive and recording the need for it. */
#define GRACE_LEASES 2
/* An upload that has not ended by then lost its api. */
#define UPLOAD_LIFETIME HOURS(24)

#define NAMES_IN_USE                                                                               \
    "(SELECT 'images/' || substr(image, 8) FROM releases"                                          \
    " UNION ALL SELECT 'snapshots/' || id FROM snapshots)"

static bool mark_unused(GError **error)
{
    return store_run(
        SQL("UPDATE archives SET state = 'unused' WHERE (state = 'creating' AND touched_at < $2)"
            " OR (state = 'ready' AND touched_at < $1 AND name NOT IN " NAMES_IN_USE
            " AND NOT EXISTS (SELECT 1 FROM archive_needs WHERE needed_id = archives.id)"
            " AND NOT EXISTS (SELECT 1 FROM sandboxes s WHERE s.id = archives.sandbox_id"
            " AND s.deleted_at IS NULL AND s.archive_id = archives.id))",
            SQL_INT(uptime_ago(GRACE_LEASES * cluster_lease())),
            SQL_INT(uptime_ago(UPLOAD_LIFETIME))),
        error);
}

/* Each round frees what only the last one's archives needed. */
static bool remove_archives(Bucket *bucket, GError **error)
{
    for (;;) {
        auto_json json_t *rows =
            mark_unused(error)
                ? store_rows(SQL("SELECT id FROM archives WHERE state = 'unused' LIMIT 500"), error)
                : NULL;
        if (json_array_size(rows) == 0)
            return rows != NULL;
        for (size_t i = 0; i < json_array_size(rows); i++) {
            const char *id = json_get_string(json_array_get(rows, i), "id");
            if (!archive_delete(bucket, id, error) ||
                !store_run(SQL("DELETE FROM archives WHERE id = $1", SQL_TEXT(id)), error))
                return false;
        }
    }
}

/* The row goes first, so that it never stands for a copy that is gone. */
static bool remove_copy(const char *name, const char *node_id, GError **error)
{
    const char *id = strchr(name, '/') + 1;
    if (!store_run(SQL("DELETE FROM copies WHERE name = $1 AND node_id = $2", SQL_TEXT(name),
                       SQL_TEXT(node_id)),
                   error))
        return false;
    auto_json json_t *reply = g_str_has_prefix(name, "images/")
                                  ? node_call(node_id, WORKER_IMAGE_DELETE,
                                              json_pack("{s:s+}", "name", "sha256:", id), error)
                                  : node_call(node_id, WORKER_SNAPSHOT_DELETE,
                                              json_pack("{s:s}", "snapshot_id", id), error);
    return reply != NULL;
}

static bool remove_copies(GError **error)
{
    auto_json json_t *rows = store_rows(
        SQL("SELECT name, node_id FROM copies WHERE name NOT IN " NAMES_IN_USE
            " AND name NOT IN (SELECT 'images/' || substr(id, 8) FROM build_files UNION ALL"
            " SELECT 'images/' || substr(seed_image, 8) FROM nodes WHERE seed_image IS NOT NULL)"),
        error);
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        const char *node_id = json_get_string(row, "node_id");
        if (node_wait_ready(node_id, 0, NULL) &&
            !remove_copy(json_get_string(row, "name"), node_id, error))
            return false;
    }
    return rows != NULL;
}

static void *collect_forever(void *bucket)
{
    for (;; g_usleep((gulong)cluster_lease())) {
        g_autoptr(GError) error = NULL;
        if (!remove_archives(bucket, &error) || !remove_copies(&error))
            log_warning("cannot collect unused archives: %s", error->message);
    }
    return NULL;
}

bool collector_start(GError **error)
{
    auto_json json_t *settings = cluster_bucket();
    Bucket *bucket = bucket_open(settings, error);
    return bucket && thread_start("collector", collect_forever, bucket, error);
}
