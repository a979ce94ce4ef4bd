#include "control/node/archives.h"

#include "base/cleanup.h"
#include "base/crash_point.h"
#include "base/id.h"
#include "base/log.h"
#include "base/thread.h"
#include "cluster/archive.h"
#include "cluster/settings.h"
#include "control/idle/uptime.h"
#include "control/node/node.h"
#include "model/host_kind.h"
#include "rpc/cluster_methods.h"
#include "rpc/image_methods.h"
#include "store/claim.h"
#include "store/store.h"

#include <string.h>

#define IMAGE_PREFIX "sha256:"
/* Then it starts afresh, so that what was overwritten long ago can be collected. */
#define DEPTH_MAX 8

/* A burst of creates must not each move the same image. */
typedef char Turn;
static GMutex lock;
static GCond turn_ended;
static GSList *turns;

static Turn *turn_take(const char *name, const char *node_id)
{
    Turn *turn = g_strconcat(name, node_id, NULL);
    SCOPE_LOCK(&lock);
    while (g_slist_find_custom(turns, turn, (GCompareFunc)g_strcmp0))
        g_cond_wait(&turn_ended, &lock);
    turns = g_slist_prepend(turns, turn);
    return turn;
}

static void turn_end(Turn *turn)
{
    SCOPE_LOCK(&lock);
    turns = g_slist_remove(turns, turn);
    g_free(turn);
    g_cond_broadcast(&turn_ended);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Turn, turn_end)

char *archives_name(const char *snapshot_id, const char *image)
{
    if (snapshot_id)
        return g_strconcat("snapshots/", snapshot_id, NULL);
    return image ? g_strconcat("images/", image + strlen(IMAGE_PREFIX), NULL) : NULL;
}

/* What the worker and the other tables call it. */
static char *id_in(const char *name)
{
    return g_strconcat(g_str_has_prefix(name, "images/") ? IMAGE_PREFIX : "", strchr(name, '/') + 1,
                       NULL);
}

json_t *archives_find(const char *name_or_id, GError **error)
{
    return store_row(SQL("UPDATE archives SET touched_at = $2 WHERE state = 'ready' AND id ="
                         " (SELECT max(id) FROM archives WHERE (name = $1 OR id = $1)"
                         " AND state = 'ready') RETURNING *",
                         SQL_TEXT(name_or_id), SQL_INT(clock_now())),
                     error);
}

const char *archives_machine(const json_t *archive)
{
    return host_kind_get(json_object_get(archive, "description_json"));
}

static bool add_need(const char *id, const char *needed_id, GError **error)
{
    return store_run(SQL("INSERT INTO archive_needs (archive_id, needed_id) VALUES ($1, $2)"
                         " ON CONFLICT DO NOTHING",
                         SQL_TEXT(id), SQL_TEXT(needed_id)),
                     error);
}

/* An archive in the making. Its row comes first, so that whatever it leaves is collected. */
typedef struct {
    const char *node_id, *name, *sandbox_id;
    char *id;
    json_t *description, *parents;
    int64_t depth;
} Making;

static void making_done(Making *making)
{
    if (making->id)
        store_run(SQL("UPDATE archives SET state = 'unused' WHERE id = $1 AND state = 'creating'",
                      SQL_TEXT(making->id)),
                  NULL);
    g_free(making->id);
    json_decref(making->description);
    json_decref(making->parents);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Making, making_done)

json_t *archives_describe(const char *node_id, const char *name, GError **error)
{
    return node_call(node_id, WORKER_ARCHIVE_DESCRIBE,
                     codec_encode(&archive_call_codec, &(ArchiveCall){name}), error);
}

static bool begin(Making *making, GError **error)
{
    making->parents = json_array();
    making->description = archives_describe(making->node_id, making->name, error);
    if (!making->description)
        return false;
    making->id = id_new("arc_");
    return store_run(SQL("INSERT INTO archives (id, name, sandbox_id, state, description_json,"
                         " touched_at) VALUES ($1, $2, $3, 'creating', $4, $5)",
                         SQL_TEXT(making->id), SQL_TEXT(making->name), SQL_TEXT(making->sandbox_id),
                         SQL_JSON(making->description), SQL_INT(clock_now())),
                     error);
}

static char *finish(Making *making, GError **error)
{
    auto_json json_t *params = codec_encode(
        &archive_call_codec, &(ArchiveCall){making->name, making->id, making->parents});
    RpcRequest put = {WORKER_ARCHIVE_PUT, params, deadline_in(ARCHIVE_TIMEOUT)};
    auto_json json_t *result = node_request(making->node_id, &put, error);
    auto_json json_t *row =
        result ? store_find("archive",
                            SQL("UPDATE archives SET state = 'ready', depth = $2, touched_at = $3,"
                                " stored_bytes = $4 WHERE id = $1 AND state = 'creating'"
                                " RETURNING id",
                                SQL_TEXT(making->id), SQL_INT(making->depth), SQL_INT(clock_now()),
                                SQL_INT(json_get_int(result, "stored_bytes"))),
                            error)
               : NULL;
    return row ? g_steal_pointer(&making->id) : NULL;
}

/* *ret_id stays NULL if there is none. */
static bool find_id(const char *name, char **ret_id, GError **error)
{
    auto_json json_t *row = archives_find(name, error);
    *ret_id = g_strdup(json_get_string(row, "id"));
    return row != NULL;
}

/* Stores a kernel, bundle or image, which need nothing themselves, as a need of `whole`. */
static bool store_part(Making *whole, const char *name, bool is_parent, GError **error)
{
    if (!name)
        return true;
    g_autoptr(Turn) turn = turn_take(name, NULL);
    g_autofree char *id = NULL;
    g_auto(Making) part = {whole->node_id, name};
    if (!find_id(name, &id, error) ||
        (!id && !(begin(&part, error) && (id = finish(&part, error)))))
        return false;
    if (is_parent)
        json_array_append_new(whole->parents, json_string(id));
    return add_need(whole->id, id, error);
}

static bool build_on_earlier(Making *making, GError **error)
{
    auto_json json_t *earlier =
        store_row(SQL("UPDATE archives SET touched_at = $2 WHERE state = 'ready' AND depth < $3"
                      " AND id = (SELECT max(id) FROM archives WHERE sandbox_id = $1"
                      " AND state = 'ready') RETURNING id, depth",
                      SQL_TEXT(making->sandbox_id), SQL_INT(clock_now()), SQL_INT(DEPTH_MAX)),
                  error);
    const char *id = json_get_string(earlier, "id");
    if (!id)
        return earlier != NULL;
    making->depth = json_get_int(earlier, "depth") + 1;
    json_array_append_new(making->parents, json_string(id));
    return add_need(making->id, id, error);
}

char *archives_store(const char *node_id, const char *name, const char *sandbox_id, GError **error)
{
    g_autoptr(Turn) turn = turn_take(name, NULL);
    char *id = NULL;
    bool is_sandbox = g_str_has_prefix(name, "sandboxes/");
    if (!is_sandbox && (!find_id(name, &id, error) || id))
        return id;
    g_auto(Making) making = {node_id, name, sandbox_id};
    if (!begin(&making, error))
        return NULL;
    const json_t *needs = json_object_get(making.description, "needs");
    for (size_t i = 0; i < json_array_size(needs); i++)
        if (!store_part(&making, json_string_value(json_array_get(needs, i)), false, error))
            return NULL;
    return store_part(&making, json_get_string(making.description, "image"), true, error) &&
                   build_on_earlier(&making, error) &&
                   (is_sandbox || archives_note_copy(node_id, name, error))
               ? finish(&making, error)
               : NULL;
}

char *archives_image(const json_t *archive)
{
    const char *name = json_get_string(json_object_get(archive, "description_json"), "image");
    return name && g_str_has_prefix(name, "images/") ? id_in(name) : NULL;
}

static bool get(const char *node_id, const json_t *archive, GError **error)
{
    g_autofree char *image = archives_image(archive);
    ArchiveCall call = {json_get_string(archive, "name"), json_get_string(archive, "id"),
                        .image = image};
    auto_json json_t *params = codec_encode(&archive_call_codec, &call);
    RpcRequest request = {WORKER_ARCHIVE_GET, params, deadline_in(ARCHIVE_TIMEOUT)};
    auto_json json_t *result = node_request(node_id, &request, error);
    return result != NULL;
}

bool archives_fetch_needs(const char *node_id, const json_t *archive, GError **error)
{
    if (json_object_size(archive) == 0)
        return fail(error, ERROR_PRECONDITION, "its data is not in the bucket");
    auto_json json_t *needs =
        store_rows(SQL("SELECT a.* FROM archive_needs JOIN archives a ON a.id = needed_id WHERE "
                       "archive_id = $1"
                       " AND (a.name LIKE 'kernels/%' OR a.name LIKE 'bundles/%')",
                       SQL_TEXT(json_get_string(archive, "id"))),
                   error);
    for (size_t i = 0; i < json_array_size(needs); i++) {
        const json_t *need = json_array_get(needs, i);
        g_autoptr(Turn) turn = turn_take(json_get_string(need, "name"), node_id);
        if (!get(node_id, need, error))
            return false;
    }
    return needs != NULL;
}

/* The nodes that made it, `node_id` first. */
static json_t *find_makers(const char *name, const char *node_id, GError **error)
{
    g_autofree char *id = id_in(name);
    return store_rows(SQL("SELECT node_id FROM (SELECT node_id FROM snapshots WHERE id = $1"
                          " UNION SELECT node_id FROM build_files WHERE id = $1"
                          " UNION SELECT id FROM nodes WHERE seed_image = $1 AND is_lost = 0)"
                          " AS makers ORDER BY node_id <> $2 LIMIT 8",
                          SQL_TEXT(id), SQL_TEXT(node_id)),
                      error);
}

static bool fetch(const char *node_id, const char *name, const json_t *makers, GError **error)
{
    for (size_t i = 0; i < json_array_size(makers); i++) {
        const char *maker = json_get_string(json_array_get(makers, i), "node_id");
        if (!node_wait_ready(maker, 0, NULL))
            continue;
        g_autofree char *id = archives_store(maker, name, NULL, error);
        if (!id)
            return false;
        break;
    }
    auto_json json_t *archive = archives_find(name, error);
    return archive && archives_fetch_needs(node_id, archive, error) && get(node_id, archive, error);
}

bool archives_note_copy(const char *node_id, const char *name, GError **error)
{
    return store_run(SQL("INSERT INTO copies (name, node_id, used_at) VALUES ($1, $2, $3)"
                         " ON CONFLICT (name, node_id) DO UPDATE SET used_at = $3, is_leaving = 0",
                         SQL_TEXT(name), SQL_TEXT(node_id), SQL_INT(clock_now())),
                     error);
}

/* Keeps a delivery and an eviction of one copy apart, on all replicas. */
static Claim *claim_copy(const char *node_id, const char *name, Deadline deadline, GError **error)
{
    g_autofree char *key = g_strconcat(node_id, "/", name, NULL);
    return claim_take(key, deadline, error);
}

static json_t *find_copy(const char *node_id, const char *name, GError **error)
{
    return store_row(SQL("SELECT used_at FROM copies WHERE name = $1 AND node_id = $2"
                         " AND is_leaving = 0",
                         SQL_TEXT(name), SQL_TEXT(node_id)),
                     error);
}

/* Its maker may have evicted it since, but only if it is in the bucket. */
static bool bring(const char *node_id, const char *name, GError **error)
{
    auto_json json_t *makers = find_makers(name, node_id, error);
    auto_json json_t *archive = makers ? archives_find(name, error) : NULL;
    bool is_maker = g_strcmp0(json_get_string(json_array_get(makers, 0), "node_id"), node_id) == 0;
    return archive &&
           ((is_maker && json_object_size(archive) == 0) || fetch(node_id, name, makers, error));
}

bool archives_deliver(const char *node_id, const char *name, GError **error)
{
    /* Most creates find a copy whose last use is too recent for any eviction, and write nothing. */
    auto_json json_t *seen = find_copy(node_id, name, error);
    if (!seen || json_get_int(seen, "used_at") > clock_now() - cluster_cache_time(true) / 2)
        return seen != NULL;
    g_autoptr(Claim) claim = claim_copy(node_id, name, deadline_in(ARCHIVE_TIMEOUT), error);
    auto_json json_t *copy = claim ? find_copy(node_id, name, error) : NULL;
    return copy && (json_object_size(copy) > 0 || bring(node_id, name, error)) &&
           archives_note_copy(node_id, name, error);
}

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

/* The row says `is_leaving` from before the files go until after. So it never stands for a copy
 * that is gone, and no snapshot is left without a row, which would have it recovered. */
bool archives_evict(const char *node_id, const char *name, int64_t horizon, GError **error)
{
    g_autoptr(Claim) claim = claim_copy(node_id, name, 0, NULL);
    if (!claim)
        return true;
    g_autofree char *id = id_in(name);
    auto_json json_t *row = store_row(
        SQL("UPDATE copies SET is_leaving = 1 WHERE name = $1 AND node_id = $2"
            " AND (used_at < $3 OR is_leaving = 1) AND NOT EXISTS (SELECT 1 FROM operations o"
            " JOIN sandboxes s ON s.id = o.sandbox_id WHERE o.completed_at IS NULL AND s.node_id = "
            "$2"
            " AND (o.snapshot_id = $4 OR o.params_json LIKE '%' || $4 || '%')) RETURNING name",
            SQL_TEXT(name), SQL_TEXT(node_id), SQL_INT(horizon), SQL_TEXT(id)),
        error);
    if (json_object_size(row) == 0)
        return row != NULL;
    auto_json json_t *reply =
        g_str_has_prefix(name, "images/")
            ? node_ask_image(node_id, WORKER_IMAGE_DELETE, &(ImageCall){.name = id}, error)
            : node_ask(node_id, WORKER_SNAPSHOT_DELETE, &(SandboxCall){.source.snapshot_id = id},
                       error);
    if (!reply)
        return false;
    crash_point("copy-half-removed");
    return store_run(SQL("DELETE FROM copies WHERE name = $1 AND node_id = $2", SQL_TEXT(name),
                         SQL_TEXT(node_id)),
                     error);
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
            !archives_evict(node_id, json_get_string(row, "name"), INT64_MAX, error))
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

bool archives_start_collecting(GError **error)
{
    Bucket *bucket = bucket_open(error);
    return bucket && thread_start("collector", collect_forever, bucket, error);
}
