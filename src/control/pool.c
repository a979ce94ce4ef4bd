#include "control/pool.h"

#include "control/node.h"
#include "store/store.h"

#define POOL_SIZE_MAX 1000

/* Replaces what the worker knows a pool by with the name of the newest template that has it. */
static bool name_pool(json_t *pool, const char *node_id, GError **error)
{
    auto_json json_t *rows =
        store_rows(SQL("SELECT name FROM releases JOIN templates ON templates.id = template_id"
                       " WHERE image = $1 ORDER BY releases.created_at DESC LIMIT 1",
                       SQL_TEXT(json_get_string(pool, "image"))),
                   error);
    json_object_set_new(pool, "template",
                        json_text(json_get_string(json_array_get(rows, 0), "name")));
    json_object_set_new(pool, "node_id", json_string(node_id));
    json_object_del(pool, "image");
    json_object_del(pool, "snapshot_id");
    return rows != NULL;
}

json_t *pool_list(GError **error)
{
    g_autofree char *node_id = node_choose(error);
    auto_json json_t *result = node_id ? node_call(node_id, WORKER_POOL_LIST, NULL, error) : NULL;
    json_t *pools = json_object_get(result, "pools");
    for (size_t i = 0; i < json_array_size(pools); i++)
        if (!name_pool(json_array_get(pools, i), node_id, error))
            return NULL;
    return g_steal_pointer(&result);
}

bool pool_set(const Caller *caller, const char *template, Shape resources, int64_t size,
              GError **error)
{
    if (size < 0 || size > POOL_SIZE_MAX)
        return fail_field(error, "size", "`size` must be from 0 to %d", POOL_SIZE_MAX);
    g_autoptr(Release) release = template_resolve(caller->organization_id, template, error);
    g_autofree char *node_id = release ? node_choose(error) : NULL;
    if (!node_id)
        return false;
    Shape shape = shape_fill(resources, release->shape);
    bool has_snapshot = release->snapshot_id && memcmp(&shape, &release->shape, sizeof shape) == 0;
    auto_json json_t *result =
        node_call(node_id, WORKER_POOL_SET,
                  json_pack("{s:I, s:s*, s:s, s:o}", "size", size, "snapshot_id",
                            has_snapshot ? release->snapshot_id : NULL, "image", release->image,
                            "shape", shape_to_json(shape)),
                  error);
    return result != NULL;
}
