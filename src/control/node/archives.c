#include "control/node/archives.h"

#include "base/cleanup.h"
#include "base/id.h"
#include "control/node/node.h"
#include "rpc/cluster_methods.h"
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
    return json_get_string(json_object_get(archive, "description_json"), "machine");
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

static bool begin(Making *making, GError **error)
{
    making->parents = json_array();
    making->description = node_call(making->node_id, WORKER_ARCHIVE_DESCRIBE,
                                    json_pack("{s:s}", "name", making->name), error);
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
    auto_json json_t *params = json_pack("{s:s, s:s, s:O}", "name", making->name, "archive_id",
                                         making->id, "parents", making->parents);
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
    if (!g_str_has_prefix(name, "sandboxes/") && (!find_id(name, &id, error) || id))
        return id;
    g_auto(Making) making = {node_id, name, sandbox_id};
    if (!begin(&making, error))
        return NULL;
    const json_t *needs = json_object_get(making.description, "needs");
    for (size_t i = 0; i < json_array_size(needs); i++)
        if (!store_part(&making, json_string_value(json_array_get(needs, i)), false, error))
            return NULL;
    return store_part(&making, json_get_string(making.description, "image"), true, error) &&
                   build_on_earlier(&making, error)
               ? finish(&making, error)
               : NULL;
}

static json_t *params_for(const json_t *archive)
{
    const char *name = json_get_string(json_object_get(archive, "description_json"), "image");
    g_autofree char *image = name && g_str_has_prefix(name, "images/") ? id_in(name) : NULL;
    return json_pack("{s:s, s:s, s:s*}", "name", json_get_string(archive, "name"), "archive_id",
                     json_get_string(archive, "id"), "image", image);
}

/* Takes `params`. */
static bool get(const char *node_id, json_t *params, GError **error)
{
    auto_json json_t *taken = params;
    RpcRequest request = {WORKER_ARCHIVE_GET, taken, deadline_in(ARCHIVE_TIMEOUT)};
    auto_json json_t *result = taken ? node_request(node_id, &request, error) : NULL;
    return result != NULL;
}

json_t *archives_pave(const char *node_id, const json_t *archive, GError **error)
{
    if (json_object_size(archive) == 0) {
        error_set(error, ERROR_PRECONDITION, "its data is not in the bucket");
        return NULL;
    }
    auto_json json_t *needs =
        store_rows(SQL("SELECT a.* FROM archive_needs JOIN archives a ON a.id = needed_id WHERE "
                       "archive_id = $1"
                       " AND (a.name LIKE 'kernels/%' OR a.name LIKE 'bundles/%')",
                       SQL_TEXT(json_get_string(archive, "id"))),
                   error);
    for (size_t i = 0; i < json_array_size(needs); i++) {
        const json_t *need = json_array_get(needs, i);
        g_autoptr(Turn) turn = turn_take(json_get_string(need, "name"), node_id);
        if (!get(node_id, params_for(need), error))
            return NULL;
    }
    return needs ? params_for(archive) : NULL;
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
    return archive && get(node_id, archives_pave(node_id, archive, error), error);
}

bool archives_note_copy(const char *node_id, const char *name, GError **error)
{
    return store_run(
        SQL("INSERT INTO copies (name, node_id) VALUES ($1, $2) ON CONFLICT DO NOTHING",
            SQL_TEXT(name), SQL_TEXT(node_id)),
        error);
}

bool archives_deliver(const char *node_id, const char *name, GError **error)
{
    g_autoptr(Turn) turn = turn_take(name, node_id);
    auto_json json_t *copy =
        store_row(SQL("SELECT name FROM copies WHERE name = $1 AND node_id = $2", SQL_TEXT(name),
                      SQL_TEXT(node_id)),
                  error);
    if (!copy || json_object_size(copy) > 0)
        return copy != NULL;
    auto_json json_t *makers = find_makers(name, node_id, error);
    bool is_maker = g_strcmp0(json_get_string(json_array_get(makers, 0), "node_id"), node_id) == 0;
    return makers && (is_maker || fetch(node_id, name, makers, error)) &&
           archives_note_copy(node_id, name, error);
}
