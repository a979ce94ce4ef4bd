#include "control/builds/origin.h"

#include "control/builds/edit.h"
#include "control/builds/registry.h"
#include "control/template/template.h"
#include "model/template/image_reference.h"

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
    bool is_ready = state && cache_pin(&builder->cache, release->image, error) &&
                    edit_disk(builder, &state->disk, json_pack("{s:s}", "action", "clone"),
                              release->image, error);
    return is_ready ? g_steal_pointer(&state) : NULL;
}

static json_t *obtain_layer(Builder *builder, Registry *registry, const char *digest,
                            GError **error)
{
    json_t *blob = blob_find(&builder->cache, digest, registry ? NULL : error);
    if (blob || !registry)
        return blob;
    build_log_step(builder->log, "pulling the layer %.19s", digest);
    return registry_pull_layer(registry, &builder->cache, digest, error);
}

/* Keyed by digest, so that a layer that has been applied need not be fetched. */
static bool apply_layer(Builder *builder, Registry *registry, const char *digest, json_t **disk,
                        GError **error)
{
    auto_json json_t *base = *disk;
    auto_json json_t *request = json_pack("{s:s}", "action", "layer");
    g_autofree char *key =
        cache_key(json_pack("[O, s, s]", request, digest, json_get_string(base, "id")));
    *disk = cache_find(&builder->cache, key, error);
    if (!*disk || json_object_size(*disk) > 0)
        return *disk != NULL;
    json_decref(*disk);
    auto_json json_t *blob = obtain_layer(builder, registry, digest, error);
    if (blob)
        build_log_step(builder->log, "unpacking the layer %.19s", digest);
    Edit edit = {request, json_get_string(blob, "id"), base};
    *disk = blob ? edit_into_cache(builder, key, &edit, error) : NULL;
    return *disk || fail_prefix(error, "layer %.19s", digest);
}

/* `registry` is NULL for layers that were uploaded, and `layers` for none at all. */
static StageState *from_layers(Builder *builder, const json_t *config, const GPtrArray *layers,
                               Registry *registry, GError **error)
{
    json_t *settings = image_settings_from_config(config, error);
    g_autoptr(StageState) state =
        settings ? start_empty(builder, settings, (Shape){0}, error) : NULL;
    if (!state)
        return NULL;
    for (size_t i = 0; layers && i < layers->len; i++)
        if (!builder_check(builder, error) ||
            !apply_layer(builder, registry, layers->pdata[i], &state->disk, error))
            return NULL;
    const char *workdir = json_get_string(settings, "workdir");
    if (!workdir)
        json_object_set_new(settings, "workdir", json_string("/"));
    else if (!edit_disk(builder, &state->disk,
                        json_pack("{s:s, s:s}", "action", "folder", "path", workdir), NULL, error))
        return NULL;
    return g_steal_pointer(&state);
}

static bool pause_pull(int64_t duration, const char *note, void *data, GError **error)
{
    Builder *builder = data;
    if (note)
        build_log_step(builder->log, "%s", note);
    return builder_pause(builder, duration, error);
}

static StageState *from_registry(Builder *builder, const char *reference, GError **error)
{
    g_autoptr(Registry) registry =
        registry_new(reference, builder->spec.logins, pause_pull, builder, error);
    if (!registry)
        return NULL;
    g_auto(ImageManifest) manifest = {0};
    auto_json json_t *config = registry_read_image(registry, &manifest, error);
    StageState *state =
        config ? from_layers(builder, config, manifest.layers, registry, error) : NULL;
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
        return from_layers(builder, NULL, NULL, NULL, error);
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
        return config ? from_layers(builder, config, layers, NULL, error) : NULL;
    }
    return kind == ORIGIN_IMAGE ? from_registry(builder, origin, error)
                                : from_any(builder, origin, error);
}
