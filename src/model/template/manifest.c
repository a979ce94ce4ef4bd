#include "model/template/manifest.h"

#include "model/template/plan.h"

#include <string.h>

#define INDEX_DEPTH_MAX 4

void image_manifest_done(ImageManifest *manifest)
{
    g_clear_pointer(&manifest->config_digest, g_free);
    g_clear_pointer(&manifest->layers, g_ptr_array_unref);
}

/* What is not said counts as ours. */
static bool is_our_platform(const json_t *platform)
{
    const char *os = json_get_string(platform, "os");
    const char *architecture = json_get_string(platform, "architecture");
    return (!os || g_str_equal(os, "linux")) &&
           (!architecture || g_str_equal(architecture, "amd64"));
}

bool image_platform_check(const char *platform, GError **error)
{
    static const char *const ours[] = {"", "linux", "amd64", "linux/amd64", "linux/x86_64", NULL};
    return g_strv_contains(ours, platform) ||
           fail(error, ERROR_INVALID, "only linux/amd64 can run, not %.40s", platform);
}

static const char *digest_of(const json_t *descriptor, GError **error)
{
    const char *digest = json_get_string(descriptor, "digest");
    if (content_digest_is_valid(digest))
        return digest;
    error_set(error, ERROR_INVALID, "the image's manifest has a part with no SHA-256 digest");
    return NULL;
}

static const char *choose_from_index(const json_t *entries, GError **error)
{
    size_t i = 0;
    json_t *entry = NULL;
    json_array_foreach (entries, i, entry)
        if (is_our_platform(json_object_get(entry, "platform")))
            return digest_of(entry, error);
    error_set(error, ERROR_INVALID, "the image has no variant for linux/amd64");
    return NULL;
}

static bool read_manifest(const json_t *document, ImageManifest *ret, GError **error)
{
    const json_t *layers = json_object_get(document, "layers");
    if (!json_is_array(layers))
        return fail(error, ERROR_INVALID, "the manifest is not of OCI's or Docker's version 2");
    if (json_array_size(layers) > IMAGE_LAYERS_MAX)
        return fail(error, ERROR_INVALID, "the image has over %d layers", IMAGE_LAYERS_MAX);
    const char *config_digest = digest_of(json_object_get(document, "config"), error);
    if (!config_digest)
        return false;
    g_autoptr(GPtrArray) digests = g_ptr_array_new_with_free_func(g_free);
    for (size_t i = 0; i < json_array_size(layers); i++) {
        const char *digest = digest_of(json_array_get(layers, i), error);
        if (!digest)
            return false;
        g_ptr_array_add(digests, g_strdup(digest));
    }
    *ret = (ImageManifest){g_strdup(config_digest), g_steal_pointer(&digests)};
    return true;
}

bool image_manifest_resolve(json_t *document, ManifestFetch fetch, void *data, ImageManifest *ret,
                            GError **error)
{
    auto_json json_t *current = json_incref(document);
    for (int depth = 0; depth < INDEX_DEPTH_MAX; depth++) {
        const json_t *entries = json_object_get(current, "manifests");
        if (!entries)
            return read_manifest(current, ret, error);
        const char *digest = choose_from_index(entries, error);
        json_t *next = digest ? fetch(digest, data, error) : NULL;
        if (!next)
            return false;
        json_decref(current);
        current = next;
    }
    return fail(error, ERROR_INVALID, "the image's indexes are nested over %d deep",
                INDEX_DEPTH_MAX);
}

static json_t *read_env(const json_t *assignments)
{
    json_t *env = json_object();
    for (size_t i = 0; i < json_array_size(assignments); i++) {
        const char *assignment = json_string_value(json_array_get(assignments, i));
        const char *equals = assignment ? strchr(assignment, '=') : NULL;
        if (equals && equals != assignment)
            json_object_setn_new(env, assignment, (size_t)(equals - assignment),
                                 json_string(equals + 1));
    }
    return env;
}

json_t *image_settings_from_config(const json_t *config, GError **error)
{
    if (!is_our_platform(config)) {
        const char *os = json_get_string(config, "os");
        const char *architecture = json_get_string(config, "architecture");
        error_set(error, ERROR_INVALID, "the image is for %.20s/%.20s; only linux/amd64 can run",
                  os ? os : "linux", architecture ? architecture : "amd64");
        return NULL;
    }
    const json_t *given = json_object_get(config, "config");
    auto_json json_t *image_config = image_config_from_oci(given);
    if (!image_config_check_size(image_config, error))
        return NULL;
    json_t *settings =
        json_pack("{s:o, s:O, s:O*}", "env", read_env(json_object_get(given, "Env")), "config",
                  image_config, "shell", image_config_words(given, "Shell"));
    const char *user = json_get_string(given, "User");
    const char *workdir = json_get_string(given, "WorkingDir");
    if (user && *user)
        json_object_set_new(settings, "user", json_string(user));
    if (workdir && *workdir) {
        g_autofree char *absolute = g_canonicalize_filename(workdir, "/");
        json_object_set_new(settings, "workdir", json_string(absolute));
    }
    return settings;
}
