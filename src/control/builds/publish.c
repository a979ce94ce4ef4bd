#include "base/id.h"
#include "control/builds/build_sandbox.h"
#include "control/builds/builder.h"
#include "control/builds/edit.h"
#include "control/guest/command.h"
#include "control/node/archives.h"
#include "control/node/node.h"
#include "control/template/catalog.h"
#include "rpc/image_methods.h"
#include "store/store.h"

typedef struct {
    Builder *builder;
    const Workpiece *result;
    json_t *image; /* a file of the cache */
    char *inputs;
    char *snapshot_id;
    Shape shape;
} Publication;

static void publication_done(Publication *publication)
{
    json_decref(publication->image);
    g_free(publication->inputs);
    g_free(publication->snapshot_id);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Publication, publication_done)

/* A fresh filesystem is small, so a sandbox may ask for any disk that the files fit on; and it
 * holds no trace of what a step deleted. */
static json_t *compact(const char *id, void *data, GError **error)
{
    const Publication *publication = data;
    Builder *builder = publication->builder;
    const char *source = json_get_string(publication->result->disk, "id");
    build_log_step(builder->log, "making the filesystem");
    auto_json json_t *question = json_pack("{s:s}", "action", "measure");
    auto_json json_t *size = edit_run(builder, &(Edit){question, source}, NULL, error);
    if (!size)
        return NULL;
    auto_json json_t *request = json_pack("{s:s}", "action", "clone");
    auto_json json_t *blank = json_pack("{s:I, s:I, s:I}", "size_mib",
                                        (json_int_t)workpiece_disk_mib(publication->result),
                                        "file_bytes", (json_int_t)json_get_int(size, "file_bytes"),
                                        "file_count", (json_int_t)json_get_int(size, "file_count"));
    auto_json json_t *reply =
        edit_run(builder, &(Edit){request, source, .blank = blank}, id, error);
    return reply ? node_call(builder->cache.node_id, WORKER_IMAGE_DIGEST,
                             json_pack("{s:s}", "image", id), error)
                 : NULL;
}

static json_t *final_image(Publication *publication, GError **error)
{
    const CacheUser *cache = &publication->builder->cache;
    g_autofree char *key =
        cache_key(json_pack("[s, s]", "compact", json_get_string(publication->result->disk, "id")));
    auto_json json_t *found = cache_find(cache, key, error);
    if (!found || json_object_size(found) > 0)
        return g_steal_pointer(&found);
    return cache_make(cache, key, compact, publication, error);
}

/* The release that these inputs gave before, or an empty object. */
static json_t *find_same(const Publication *publication, GError **error)
{
    return store_row(SQL("SELECT id, digest FROM releases WHERE template_id = $1 AND inputs = $2"
                         " ORDER BY id DESC LIMIT 1",
                         SQL_TEXT(publication->builder->template_id),
                         SQL_TEXT(publication->inputs)),
                     error);
}

static json_t *insert_release(const Publication *publication, GError **error)
{
    const json_t *settings = publication->result->settings;
    g_autofree char *id = id_new(RELEASE_ID_PREFIX);
    g_autofree char *digest =
        cache_key(json_pack("[s, s?]", publication->inputs, publication->snapshot_id));
    auto_json json_t *shape = shape_to_json(publication->shape);
    return store_row(
        SQL("INSERT INTO releases (id, template_id, digest, inputs, image, snapshot_id, node_id,"
            " shape_json, env_json, default_user, workdir, shell_json, size_bytes, created_at,"
            " used_at, start_command, ready_command)"
            " VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $14, $15, $16)"
            " ON CONFLICT (template_id, digest) DO UPDATE SET used_at = $14 RETURNING id, digest",
            SQL_TEXT(id), SQL_TEXT(publication->builder->template_id), SQL_TEXT(digest),
            SQL_TEXT(publication->inputs), SQL_TEXT(json_get_string(publication->image, "id")),
            SQL_TEXT(publication->snapshot_id), SQL_TEXT(publication->builder->cache.node_id),
            SQL_JSON(shape), SQL_JSON(json_object_get(settings, "env")),
            SQL_TEXT(json_get_string(settings, "user")),
            SQL_TEXT(json_get_string(settings, "workdir")),
            SQL_JSON(json_object_get(settings, "shell")),
            SQL_INT(json_get_int(publication->image, "size_bytes")), SQL_INT(clock_now()),
            SQL_TEXT(publication->builder->spec.start_command),
            SQL_TEXT(publication->builder->spec.ready_command)),
        error);
}

static bool complete(const Builder *builder, const json_t *release, GError **error)
{
    const char *id = builder->cache.build_id;
    const char *release_id = json_get_string(release, "id");
    for (size_t i = 0; i < json_array_size(builder->spec.tags); i++)
        if (!catalog_tag(&builder->caller, release_id,
                         json_string_value(json_array_get(builder->spec.tags, i)), error))
            return false;
    auto_json json_t *row = store_row(
        SQL("UPDATE builds SET state = 'succeeded', release_id = $2, digest = $3, steps_run = $4,"
            " steps_cached = $5, completed_at = $6 WHERE id = $1 AND is_canceled = 0 RETURNING id",
            SQL_TEXT(id), SQL_TEXT(release_id), SQL_TEXT(json_get_string(release, "digest")),
            SQL_INT(builder->steps_run), SQL_INT(builder->steps_cached), SQL_INT(clock_now())),
        error);
    if (row && json_object_size(row) == 0)
        return fail(error, ERROR_CONFLICT, BUILD_CANCELED);
    return row &&
           store_run(
               SQL("UPDATE templates SET description = coalesce($2, description) WHERE id = $1",
                   SQL_TEXT(builder->template_id), SQL_TEXT(builder->spec.description)),
               error) &&
           builder_release(id, error);
}

static bool warm_up(Publication *publication, GError **error)
{
    Builder *builder = publication->builder;
    builder->steps_run++;
    publication->snapshot_id = build_sandbox_warm_up(builder, publication->result,
                                                     json_get_string(publication->image, "id"),
                                                     &publication->shape, error);
    return publication->snapshot_id != NULL;
}

/* In a cluster, a release outlives the worker that built it. */
static bool store_image(const Publication *publication, GError **error)
{
    if (!nodes_are_remote())
        return true;
    g_autofree char *name = archives_name(NULL, json_get_string(publication->image, "id"));
    g_autofree char *id = archives_store(publication->builder->cache.node_id, name, NULL, error);
    return id != NULL;
}

/* Every command inherits them, so with any that it refuses the release would be of no use. */
static bool check_settings(const json_t *settings, GError **error)
{
    return command_check(&(Command){.arguments = (const char *[]){"true", NULL},
                                    .env = json_object_get(settings, "env"),
                                    .user = json_get_string(settings, "user"),
                                    .cwd = json_get_string(settings, "workdir")},
                         error);
}

bool publish(Builder *builder, const Workpiece *result, GError **error)
{
    const BuildSpec *spec = &builder->spec;
    g_auto(Publication) publication = {builder, result, .shape = result->shape};
    builder->place = "finalize";
    if (!check_settings(result->settings, error) ||
        !(publication.image = final_image(&publication, error)))
        return false;
    const char *content =
        json_get_string(json_object_get(publication.image, "facts_json"), "digest");
    publication.inputs = cache_key(json_pack("[s, O, o, s?, s?]", content, result->settings,
                                             shape_to_json(result->shape), spec->start_command,
                                             spec->ready_command));
    auto_json json_t *release = result->is_forced ? json_object() : find_same(&publication, error);
    bool is_new = json_object_size(release) == 0;
    if (!release ||
        (is_new && (spec->start_command || spec->ready_command) && !warm_up(&publication, error)))
        return false;

    build_log_step(builder->log, is_new ? "publishing the release" : "nothing has changed");
    if (!store_image(&publication, error))
        return false;
    g_autoptr(Transaction) transaction = store_begin(STORE_DURABLE, error);
    if (!transaction)
        return false;
    if (is_new) {
        json_decref(release);
        release = insert_release(&publication, error);
    }
    return release && complete(builder, release, error) && store_commit(transaction, error);
}
