#include "control/builds/garbage.h"

#include "base/log.h"
#include "base/thread.h"
#include "control/builds/settings.h"
#include "control/idle/uptime.h"
#include "control/node/node.h"
#include "control/sandbox/snapshot.h"
#include "rpc/image_methods.h"
#include "store/store.h"

#define PERIOD MINUTES(1)
#define BUILD_LIFETIME HOURS(24 * 7)
#define UPLOAD_GRACE MINUTES(30) /* between an upload and the build that is to use it */

/* A create names its image in its operation, whatever becomes of the release. */
#define IS_NOT_NEEDED                                                                              \
    " id NOT IN (SELECT file_id FROM build_pins) AND id NOT IN (SELECT image FROM releases)"       \
    " AND NOT EXISTS (SELECT 1 FROM operations o WHERE o.completed_at IS NULL"                     \
    " AND o.params_json LIKE '%' || build_files.id || '%')"

static bool forget_releases(GError **error)
{
    int64_t now = clock_now();
    int64_t horizon = uptime_ago(build_settings.untagged_days * HOURS(24));
    store_notify(TOPIC_SNAPSHOTS, "");
    return store_run(SQL("UPDATE releases SET used_at = $1 WHERE used_at < $2 AND (EXISTS"
                         " (SELECT 1 FROM tags t WHERE t.template_id = releases.template_id"
                         " AND t.digest = releases.digest)"
                         " OR digest IN (SELECT template_digest FROM sandboxes"
                         " WHERE deleted_at IS NULL OR deleted_at > releases.used_at))",
                         SQL_INT(now), SQL_INT(now - HOURS(1))),
                     error) &&
           store_run(SQL("DELETE FROM releases WHERE used_at < $1", SQL_INT(horizon)), error);
}

static bool trim_cache(GError **error)
{
    return store_run(SQL("UPDATE build_files SET state = 'unused' WHERE id IN (SELECT id FROM"
                         " (SELECT id, used_at, sum(size_bytes) OVER"
                         " (PARTITION BY organization_id ORDER BY used_at DESC, id) AS total"
                         " FROM build_files WHERE state = 'ready' AND" IS_NOT_NEEDED ") AS spare"
                         " WHERE used_at < $1 AND (used_at < $2 OR total > $3))",
                         SQL_INT(uptime_ago(UPLOAD_GRACE)),
                         SQL_INT(uptime_ago(build_settings.cache_days * HOURS(24))),
                         SQL_INT(build_settings.cache_mib << 20)),
                     error);
}

/* Nothing comes to need an unused file again, since no build can find it. */
static bool remove_unused(const char *organization_id, int64_t *ret_bytes, GError **error)
{
    auto_json json_t *files =
        store_rows(SQL("SELECT id, node_id, size_bytes FROM build_files WHERE state = 'unused'"
                       " AND organization_id = coalesce($1, organization_id) AND" IS_NOT_NEEDED,
                       SQL_TEXT(organization_id)),
                   error);
    auto_json json_t *failed_nodes = json_object(); /* they must not hold up the others */
    for (size_t i = 0; i < json_array_size(files); i++) {
        const json_t *file = json_array_get(files, i);
        const char *id = json_get_string(file, "id");
        const char *node_id = json_get_string(file, "node_id");
        if (json_object_get(failed_nodes, node_id))
            continue;
        g_autoptr(GError) cause = NULL;
        json_decref(
            node_call(node_id, WORKER_IMAGE_DELETE, json_pack("{s:s}", "name", id), &cause));
        if (cause && !error_is(cause, ERROR_NOT_FOUND)) {
            log_warning("cannot remove %s from %s: %s", id, node_id, cause->message);
            json_object_set(failed_nodes, node_id, json_true());
            continue;
        }
        if (!store_run(SQL("DELETE FROM build_files WHERE id = $1", SQL_TEXT(id)), error))
            return false;
        *ret_bytes += json_get_int(file, "size_bytes");
    }
    return files != NULL;
}

static bool collect(GError **error)
{
    int64_t bytes = 0;
    g_autoptr(Transaction) transaction = store_begin(STORE_LAZY, error);
    return transaction && forget_releases(error) && trim_cache(error) &&
           store_run(SQL("DELETE FROM builds WHERE completed_at < $1",
                         SQL_INT(uptime_ago(BUILD_LIFETIME))),
                     error) &&
           store_commit(transaction, error) && remove_unused(NULL, &bytes, error);
}

static void *collect_forever(G_GNUC_UNUSED void *data)
{
    for (;; g_usleep(PERIOD)) {
        g_autoptr(GError) error = NULL;
        if (!node_wait_ready(NULL, deadline_in(PERIOD), &error) || !collect(&error))
            log_warning("cannot collect what builds have left: %s", error->message);
    }
    return NULL;
}

bool garbage_start(GError **error)
{
    return thread_start("build-garbage", collect_forever, NULL, error);
}

bool garbage_prune(const char *organization_id, int64_t *ret_bytes, GError **error)
{
    *ret_bytes = 0;
    return store_run(SQL("UPDATE build_files SET state = 'unused'"
                         " WHERE organization_id = $1 AND state = 'ready' AND" IS_NOT_NEEDED,
                         SQL_TEXT(organization_id)),
                     error) &&
           remove_unused(organization_id, ret_bytes, error);
}
