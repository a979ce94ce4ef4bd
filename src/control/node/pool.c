#include "control/node/pool.h"

#include "control/node/archives.h"
#include "control/node/node.h"
#include "store/store.h"

#define POOL_SIZE_MAX 1000

/* Replaces what the worker knows a pool by with the name and digest of the newest release of it. */
static bool name_pool(json_t *pool, const char *node_id, GError **error)
{
    auto_json json_t *rows = store_rows(
        SQL("SELECT name, digest FROM releases JOIN templates ON templates.id = template_id"
            " WHERE snapshot_id = $2 OR (image = $1 AND $2 = '')"
            " ORDER BY releases.created_at DESC LIMIT 1",
            SQL_TEXT(json_get_string(pool, "image")),
            SQL_TEXT(json_get_string(pool, "snapshot_id") ?: "")),
        error);
    json_object_set_new(pool, "template",
                        json_text(json_get_string(json_array_get(rows, 0), "name")));
    json_object_set_new(pool, "template_digest",
                        json_text(json_get_string(json_array_get(rows, 0), "digest")));
    json_object_set_new(pool, "node_id", json_string(node_id));
    json_object_del(pool, "image");
    json_object_del(pool, "snapshot_id");
    return rows != NULL;
}

/* None is ERROR_UNAVAILABLE. */
static json_t *list_nodes(GError **error)
{
    return node_wait_ready(NULL, 0, error) ? node_list_ready() : NULL;
}

json_t *pool_list(GError **error)
{
    auto_json json_t *nodes = list_nodes(error);
    auto_json json_t *all = json_array();
    json_int_t budget = 0;
    for (size_t i = 0; i < json_array_size(nodes); i++) {
        const char *node_id = json_string_value(json_array_get(nodes, i));
        auto_json json_t *result = node_call(node_id, WORKER_POOL_LIST, NULL, error);
        if (!result)
            return NULL;
        json_t *pools = json_object_get(result, "pools");
        for (size_t j = 0; j < json_array_size(pools); j++)
            if (!name_pool(json_array_get(pools, j), node_id, error))
                return NULL;
        json_array_extend(all, pools);
        budget += json_get_int(result, "budget_mib");
    }
    return nodes ? json_pack("{s:I, s:O}", "budget_mib", budget, "pools", all) : NULL;
}

static bool set_on(const char *node_id, const Release *release, Shape shape, int64_t size,
                   GError **error)
{
    const char *snapshot_id =
        memcmp(&shape, &release->shape, sizeof shape) == 0 ? release->snapshot_id : NULL;
    if (!snapshot_id && !release->image)
        return fail(error, ERROR_PRECONDITION, "`resources` cannot change a committed template's");
    g_autofree char *name = archives_name(snapshot_id, release->image);
    if (nodes_are_remote() && !archives_deliver(node_id, name, error))
        return false;
    SandboxCall call = {.source = {snapshot_id, .image = release->image, .shape = shape},
                        .pool_size = size};
    return node_tell(node_id, WORKER_POOL_SET, &call, error);
}

bool pool_set(const Caller *caller, const char *template, Shape resources, int64_t size,
              GError **error)
{
    if (size < 0 || size > POOL_SIZE_MAX)
        return fail_field(error, "size", "`size` must be from 0 to %d", POOL_SIZE_MAX);
    g_autoptr(Release) release = template_resolve(caller->organization_id, template, error);
    if (!release)
        return false;
    auto_json json_t *nodes = list_nodes(error);
    for (size_t i = 0; i < json_array_size(nodes); i++)
        if (!set_on(json_string_value(json_array_get(nodes, i)), release,
                    shape_fill(resources, release->shape), size, error))
            return false;
    return nodes != NULL;
}
