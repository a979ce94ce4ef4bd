#include "control/builds/origin.h"

#include "base/thread.h"
#include "control/builds/edit.h"
#include "control/builds/registry.h"
#include "control/node/archives.h"
#include "control/node/node.h"
#include "control/template/template.h"
#include "model/template/image_reference.h"

#define DOWNLOADS_AT_ONCE 3
#define DEFAULT_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

/* Takes `settings`. */
static StageState *start_empty(Builder *builder, json_t *settings, Shape defaults, GError **error)
{
    g_autoptr(StageState) state = g_new(StageState, 1);
    *state = (StageState){NULL, settings, json_object(), shape_fill(builder->spec.shape, defaults),
                          builder->spec.is_forced};
    json_t *env = json_object_get(settings, "env");
    if (!json_object_get(env, "PATH"))
        json_object_set_new(env, "PATH", json_string(DEFAULT_PATH));
    /* Unless it is told, the agent prefers an account named `user`. */
    if (!json_object_get(settings, "user"))
        json_object_set_new(settings, "user", json_string("root"));
    state->disk = edit_blank_disk(builder, stage_state_disk_mib(state), error);
    return state->disk ? g_steal_pointer(&state) : NULL;
}

static StageState *from_release(Builder *builder, const Release *release, GError **error)
{
    if (!release->image) {
        error_set(error, ERROR_PRECONDITION,
                  "`%s` was committed from a sandbox, so a build cannot start from it",
                  release->template);
        return NULL;
    }
    build_log_step(builder->log, "using the template %s@%s", release->template, release->digest);
    g_autoptr(StageState) state =
        start_empty(builder, release_settings(release), release->shape, error);
    g_autofree char *archive = archives_name(NULL, release->image);
    bool is_ready =
        state && cache_pin(&builder->cache, release->image, error) &&
        (!nodes_are_remote() || archives_deliver(builder->cache.node_id, archive, error)) &&
        edit_disk(builder, &state->disk, json_pack("{s:s}", "action", "clone"), release->image,
                  error);
    return is_ready ? g_steal_pointer(&state) : NULL;
}

/* ---- An image's layers. They are unpacked in order, while the next ones are downloaded. */

typedef struct Layers Layers;

typedef struct {
    Layers *all;
    const char *digest;
    char *key;          /* of the disk that has the layers up to this one */
    json_t *blob;       /* a file of the cache; the errand's until that has finished */
    Registry *registry; /* the errand's own */
    Errand *download;
    bool is_pulled;
} Layer;

struct Layers {
    Builder *builder;
    const Registry *registry; /* NULL if the layers were uploaded */
    Layer *items;
    size_t count;
    gint is_abandoned;
};

static bool pause_pull(int64_t duration, const char *note, void *data, GError **error)
{
    Layers *layers = data;
    if (note)
        build_log_step(layers->builder->log, "%s", note);
    do
        if (g_atomic_int_get(&layers->is_abandoned)
                ? !fail(error, ERROR_CONFLICT, "the layer is no longer needed")
                : !builder_pause(layers->builder, MIN(duration, SECONDS(1)), error))
            return false;
    while ((duration -= SECONDS(1)) > 0);
    return true;
}

static bool download_layer(void *data, GError **error)
{
    Layer *layer = data;
    layer->blob =
        registry_pull_layer(layer->registry, &layer->all->builder->cache, layer->digest, error);
    return layer->blob != NULL;
}

/* Finds the layer among the uploads, or starts to download it. It fails only if there is no
 * registry. */
static bool request_layer(Layer *layer, GError **error)
{
    const Layers *all = layer->all;
    if (layer->is_pulled || layer->blob)
        return true;
    layer->blob = blob_find(&all->builder->cache, layer->digest, all->registry ? NULL : error);
    if (layer->blob || !all->registry)
        return layer->blob != NULL;
    build_log_step(all->builder->log, "pulling the layer %.19s", layer->digest);
    layer->is_pulled = true;
    layer->registry = registry_copy(all->registry);
    layer->download = errand_start(download_layer, layer);
    return true;
}

/* A pulled layer is not kept, since the disk that it gives takes its place. */
static void release_layer(Layer *layer)
{
    if (layer->download)
        errand_finish(g_steal_pointer(&layer->download), NULL);
    if (layer->is_pulled && layer->blob)
        cache_discard(&layer->all->builder->cache, layer->blob);
    json_decref(g_steal_pointer(&layer->blob));
    g_clear_pointer(&layer->registry, registry_free);
}

static void layers_done(Layers *layers)
{
    g_atomic_int_set(&layers->is_abandoned, true);
    for (size_t i = 0; i < layers->count; i++) {
        release_layer(&layers->items[i]);
        g_free(layers->items[i].key);
    }
    g_free(layers->items);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Layers, layers_done)

static json_t *unpack_layer(Layers *layers, size_t index, const json_t *base, GError **error)
{
    for (size_t i = index; i < MIN(layers->count, index + DOWNLOADS_AT_ONCE); i++)
        if (!request_layer(&layers->items[i], error))
            return NULL;
    Layer *layer = &layers->items[index];
    if (layer->download && !errand_finish(g_steal_pointer(&layer->download), error))
        return NULL;
    build_log_step(layers->builder->log, "unpacking the layer %.19s", layer->digest);
    auto_json json_t *request = json_pack("{s:s}", "action", "layer");
    json_t *disk =
        edit_into_cache(layers->builder, layer->key,
                        &(Edit){request, json_get_string(layer->blob, "id"), base}, error);
    release_layer(layer);
    return disk;
}

/* Builds that need the same layer at once wait for the first, and so share its disk. */
static json_t *obtain_layer(Layers *layers, size_t index, const json_t *base, GError **error)
{
    Builder *builder = layers->builder;
    const char *key = layers->items[index].key;
    g_autofree char *name = g_strjoin("-", builder->cache.organization_id, key, NULL);
    g_autoptr(Claim) claim = NULL;
    while (!claim) {
        g_autoptr(GError) cause = NULL;
        claim = claim_take(name, deadline_in(SECONDS(1)), &cause);
        if (cause && !error_is(cause, ERROR_CONFLICT))
            g_propagate_error(error, g_steal_pointer(&cause));
        else if (builder_check(builder, error))
            continue;
        return NULL;
    }
    auto_json json_t *found = cache_find(&builder->cache, key, error);
    if (!found || json_object_size(found) > 0)
        return g_steal_pointer(&found);
    return unpack_layer(layers, index, base, error);
}

/* A layer's key holds the digests of all up to it, so only those above the highest one in the cache
 * are fetched. */
static bool apply_layers(Layers *layers, const GPtrArray *digests, StageState *state,
                         GError **error)
{
    Layer *items = layers->items = g_new(Layer, digests->len);
    layers->count = digests->len;
    for (size_t i = 0; i < layers->count; i++)
        items[i] =
            (Layer){layers, digests->pdata[i],
                    cache_key(json_pack("[s, I, s?, s]", "layer", stage_state_disk_mib(state),
                                        i ? items[i - 1].key : NULL, digests->pdata[i]))};
    size_t done = layers->count;
    for (; done > 0; done--) {
        auto_json json_t *found = cache_find(&layers->builder->cache, items[done - 1].key, error);
        if (!found)
            return false;
        if (json_object_size(found) > 0) {
            json_decref(state->disk);
            state->disk = g_steal_pointer(&found);
            break;
        }
    }
    for (; done < layers->count; done++) {
        auto_json json_t *base = state->disk;
        if (!(state->disk = obtain_layer(layers, done, base, error)))
            return fail_prefix(error, "layer %.19s", items[done].digest);
    }
    return true;
}

/* `digests` is NULL for none at all. */
static StageState *from_layers(Layers *layers, const json_t *config, const GPtrArray *digests,
                               GError **error)
{
    Builder *builder = layers->builder;
    json_t *settings = image_settings_from_config(config, error);
    g_autoptr(StageState) state =
        settings ? start_empty(builder, settings, (Shape){0}, error) : NULL;
    if (!state || (digests && !apply_layers(layers, digests, state, error)))
        return NULL;
    if (!json_object_get(settings, "workdir"))
        json_object_set_new(settings, "workdir", json_string("/"));
    const char *workdir = json_get_string(settings, "workdir");
    if (!g_str_equal(workdir, "/") &&
        !edit_disk(builder, &state->disk,
                   json_pack("{s:s, s:s}", "action", "folder", "path", workdir), NULL, error))
        return NULL;
    if (layers->count > 0) {
        g_autofree char *digest =
            cache_key(json_pack("[s, s]", layers->items[layers->count - 1].key, workdir));
        g_strlcpy(state->layers_digest, digest, sizeof state->layers_digest);
        g_strlcpy(state->layers_disk_id, json_get_string(state->disk, "id"),
                  sizeof state->layers_disk_id);
    }
    return g_steal_pointer(&state);
}

/* ---- Choosing among origins. */

static StageState *from_registry(Builder *builder, const char *reference, GError **error)
{
    g_auto(ImageManifest) manifest = {0};
    g_auto(Layers) layers = {builder};
    g_autoptr(Registry) registry =
        registry_new(reference, builder->spec.logins, pause_pull, &layers, error);
    if (!registry)
        return NULL;
    layers.registry = registry;
    auto_json json_t *config = registry_read_image(registry, &manifest, error);
    StageState *state = config ? from_layers(&layers, config, manifest.layers, error) : NULL;
    if (!state)
        error_prefix(error, "%s", reference);
    return state;
}

/* The template that FROM may mean, or NULL. `space template build python` with `FROM python` means
 * the image, the second time too. A name with a slash may be one that `space docker` has given. */
static char *template_for(const Builder *builder, const char *origin)
{
    TemplateReference template;
    ImageReference image;
    if (template_reference_parse(origin, &template, NULL))
        return g_str_equal(template.name, builder->spec.template) ? NULL : g_strdup(origin);
    return image_reference_parse(origin, &image, NULL) &&
                   image_reference_to_template(&image, &template, NULL) &&
                   strstr(template.name, "..")
               ? g_strjoin(":", template.name, template.tag, NULL)
               : NULL;
}

static StageState *from_any(Builder *builder, const char *origin, GError **error)
{
    if (g_str_equal(origin, "scratch"))
        return from_layers(&(Layers){builder}, NULL, NULL, error);
    g_autofree char *template = template_for(builder, origin);
    if (!template)
        return from_registry(builder, origin, error);
    g_autoptr(GError) miss = NULL;
    g_autoptr(Release) release = template_resolve(builder->caller.organization_id, template, &miss);
    if (release)
        return from_release(builder, release, error);
    if (error_is(miss, ERROR_NOT_FOUND) || error_is(miss, ERROR_PRECONDITION))
        return from_registry(builder, origin, error);
    g_propagate_error(error, g_steal_pointer(&miss));
    return NULL;
}

StageState *origin_open(Builder *builder, OriginKind kind, const char *origin,
                        const GPtrArray *layers, GError **error)
{
    if (kind == ORIGIN_TEMPLATE) {
        g_autoptr(Release) release =
            template_resolve(builder->caller.organization_id, origin, error);
        return release ? from_release(builder, release, error) : NULL;
    }
    if (kind == ORIGIN_UPLOAD) {
        auto_json json_t *config = blob_read_document(&builder->cache, origin, error);
        g_auto(Layers) uploaded = {builder};
        return config ? from_layers(&uploaded, config, layers, error) : NULL;
    }
    return kind == ORIGIN_IMAGE ? from_registry(builder, origin, error)
                                : from_any(builder, origin, error);
}
