#include "control/builds/cache.h"

#include "base/id.h"
#include "base/log.h"
#include "control/builds/settings.h"
#include "control/idle/uptime.h"
#include "control/node/node.h"
#include "model/template/plan.h"
#include "rpc/image_methods.h"
#include "store/store.h"

#include <string.h>

#define KEY_FORMAT 1             /* raise it when a step would give another result */
#define UPLOAD_GRACE MINUTES(30) /* between an upload and the build that is to use it */

/* A create names its image in its operation, whatever becomes of the release. */
#define IS_NOT_NEEDED                                                                              \
    " id NOT IN (SELECT file_id FROM build_pins) AND id NOT IN (SELECT image FROM releases)"       \
    " AND NOT EXISTS (SELECT 1 FROM operations o WHERE o.completed_at IS NULL"                     \
    " AND o.params_json LIKE '%' || build_files.id || '%')"

char *cache_key(json_t *inputs)
{
    auto_json json_t *all = json_pack("[i, o]", KEY_FORMAT, inputs);
    g_assert(all);
    g_autofree char *text = json_dumps(all, JSON_COMPACT | JSON_SORT_KEYS);
    return content_digest_of(text, strlen(text));
}

bool cache_pin(const CacheUser *user, const char *id, GError **error)
{
    return !user->build_id ||
           store_run(SQL("INSERT INTO build_pins (file_id, build_id) VALUES ($1, $2)"
                         " ON CONFLICT DO NOTHING",
                         SQL_TEXT(id), SQL_TEXT(user->build_id)),
                     error);
}

json_t *cache_find(const CacheUser *user, const char *key, GError **error)
{
    g_autoptr(Transaction) transaction = store_begin(STORE_LAZY, error);
    if (!transaction)
        return NULL;
    auto_json json_t *file = store_row(
        SQL("UPDATE build_files SET used_at = $4 WHERE organization_id = $1 AND cache_key = $2"
            " AND node_id = $3 AND state = 'ready' RETURNING id, size_bytes, facts_json",
            SQL_TEXT(user->organization_id), SQL_TEXT(key), SQL_TEXT(user->node_id),
            SQL_INT(clock_now())),
        error);
    const char *id = json_get_string(file, "id");
    return file && (!id || cache_pin(user, id, error)) && store_commit(transaction, error)
               ? g_steal_pointer(&file)
               : NULL;
}

static json_t *finish(const CacheUser *user, const char *key, const char *id, const json_t *facts,
                      GError **error)
{
    g_autoptr(Transaction) transaction = store_begin(STORE_LAZY, error);
    if (!transaction ||
        !store_run(SQL("UPDATE build_files SET state = 'unused'"
                       " WHERE organization_id = $1 AND cache_key = $2 AND node_id = $3",
                       SQL_TEXT(user->organization_id), SQL_TEXT(key), SQL_TEXT(user->node_id)),
                   error))
        return NULL;
    auto_json json_t *file =
        store_find("file of the build",
                   SQL("UPDATE build_files SET state = 'ready', cache_key = $2, size_bytes = $3,"
                       " facts_json = $4, used_at = $5 WHERE id = $1 AND state = 'making'"
                       " RETURNING id, size_bytes, facts_json",
                       SQL_TEXT(id), SQL_TEXT(key), SQL_INT(json_get_int(facts, "size_bytes")),
                       SQL_JSON(facts), SQL_INT(clock_now())),
                   error);
    return file && cache_pin(user, id, error) && store_commit(transaction, error)
               ? g_steal_pointer(&file)
               : NULL;
}

static bool mark_unused(const char *id, GError **error)
{
    return store_run(SQL("UPDATE build_files SET state = 'unused' WHERE id = $1", SQL_TEXT(id)),
                     error);
}

json_t *cache_make(const CacheUser *user, const char *key, CacheMaker make, void *data,
                   GError **error)
{
    g_autofree char *hex = random_hex(32);
    g_autofree char *id = g_strconcat("sha256:", hex, NULL);
    if (!store_run(SQL("INSERT INTO build_files (id, organization_id, node_id, state, used_at)"
                       " VALUES ($1, $2, $3, 'making', $4)",
                       SQL_TEXT(id), SQL_TEXT(user->organization_id), SQL_TEXT(user->node_id),
                       SQL_INT(clock_now())),
                   error))
        return NULL;
    auto_json json_t *facts = make(id, data, error);
    json_t *file = facts ? finish(user, key, id, facts, error) : NULL;
    if (!file)
        mark_unused(id, NULL);
    return file;
}

void cache_discard(const CacheUser *user, const json_t *file)
{
    const char *id = json_get_string(file, "id");
    if (mark_unused(id, NULL) &&
        store_run(SQL("DELETE FROM build_pins WHERE file_id = $1", SQL_TEXT(id)), NULL))
        cache_remove_unused(user->organization_id, &(int64_t){0}, NULL);
}

bool cache_verify(const CacheUser *user, GError **error)
{
    auto_json json_t *files =
        store_rows(SQL("SELECT id FROM build_files"
                       " WHERE organization_id = $1 AND node_id = $2 AND state = 'ready'",
                       SQL_TEXT(user->organization_id), SQL_TEXT(user->node_id)),
                   error);
    auto_json json_t *listing =
        files ? node_call(user->node_id, WORKER_IMAGE_LIST, json_object(), error) : NULL;
    if (!listing)
        return false;
    const json_t *names = json_object_get(listing, "names");
    auto_json json_t *present = json_object();
    for (size_t i = 0; i < json_array_size(names); i++)
        json_object_set(present, json_string_value(json_array_get(names, i)), json_true());
    for (size_t i = 0; i < json_array_size(files); i++) {
        const char *id = json_get_string(json_array_get(files, i), "id");
        if (!json_object_get(present, id) && !mark_unused(id, error))
            return false;
    }
    return true;
}

bool cache_unpin_all(const char *build_id, GError **error)
{
    return store_run(SQL("DELETE FROM build_pins WHERE build_id = $1", SQL_TEXT(build_id)), error);
}

bool cache_drop_unreleased(const char *id, GError **error)
{
    return store_run(SQL("UPDATE build_files SET state = 'unused' WHERE id = $1"
                         " AND id NOT IN (SELECT image FROM releases)",
                         SQL_TEXT(id)),
                     error);
}

/* Another replica may still be making a file, unless that is older than any build or upload. */
bool cache_drop_half_made(GError **error)
{
    int64_t horizon = store_is_shared()
                          ? uptime_ago(MINUTES(build_settings.timeout_minutes) + HOURS(24))
                          : INT64_MAX;
    return store_run(
        SQL("UPDATE build_files SET state = 'unused' WHERE state = 'making' AND used_at < $1",
            SQL_INT(horizon)),
        error);
}

bool cache_trim(GError **error)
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

bool cache_drop_released(const char *node_id, GError **error)
{
    auto_json json_t *files = store_rows(
        SQL("SELECT id FROM build_files WHERE node_id = $1 AND state = 'ready' AND used_at < $2"
            " AND id IN (SELECT image FROM releases)",
            SQL_TEXT(node_id), SQL_INT(uptime_ago(build_settings.cache_days * HOURS(24)))),
        error);
    for (size_t i = 0; i < json_array_size(files); i++)
        if (!mark_unused(json_get_string(json_array_get(files, i), "id"), error))
            return false;
    return files != NULL;
}

/* Nothing comes to need an unused file again, since no build can find it. */
bool cache_remove_unused(const char *organization_id, int64_t *ret_bytes, GError **error)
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
        json_decref(node_ask_image(node_id, WORKER_IMAGE_DELETE, &(ImageCall){.name = id}, &cause));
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

bool cache_prune(const char *organization_id, int64_t *ret_bytes, GError **error)
{
    *ret_bytes = 0;
    return store_run(SQL("UPDATE build_files SET state = 'unused'"
                         " WHERE organization_id = $1 AND state = 'ready' AND" IS_NOT_NEEDED,
                         SQL_TEXT(organization_id)),
                     error) &&
           cache_remove_unused(organization_id, ret_bytes, error);
}
