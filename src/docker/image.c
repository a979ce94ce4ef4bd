#include "docker/image.h"

#include "base/cleanup.h"
#include "base/id.h"
#include "client/template/build.h"
#include "model/template/config_step.h"
#include "model/template/dockerfile.h"
#include "model/template/image_reference.h"
#include "model/template/manifest.h"
#include "model/template/words.h"

#include <string.h>

#define DESCRIPTION "Images of `space docker`"
#define NAMELESS "_docker" /* no repository starts so */
#define ID_PREFIX "sha256:"
#define HEX_DIGITS "0123456789abcdef"

static const Codec image_codec =
    CODEC(DockerImage, FIELD_AS(DockerImage, id, "content_hash"), FIELD(DockerImage, reference),
          FIELD(DockerImage, name), FIELD(DockerImage, template), FIELD(DockerImage, tag),
          FIELD(DockerImage, release_id), FIELD(DockerImage, is_dockers),
          FIELD(DockerImage, built_at), FIELD_AS(DockerImage, size, "artifact_size_bytes"),
          FIELD(DockerImage, user), FIELD(DockerImage, workdir), FIELD(DockerImage, env),
          FIELD_NESTED(DockerImage, config, "config", &image_config_codec));

/* An empty template must not be deleted just as it gets a tag. */
static GMutex naming_lock;

static bool is_dockers(const json_t *template)
{
    return g_strcmp0(json_get_string(template, "description"), DESCRIPTION) == 0;
}

/* NULL if the variant is not as the API describes it. */
static DockerImage *image_new(const json_t *template, json_t *variant)
{
    TemplateReference reference;
    const char *id = json_get_string(variant, "content_hash");
    if (!id || strlen(id) != strlen(ID_PREFIX) + 64 || !json_get_string(variant, "built_at") ||
        !template_reference_parse(json_get_string(variant, "reference") ?: "", &reference, NULL))
        return NULL;
    g_autofree char *name = image_name_of_template(&reference);
    json_t *json = json_copy(variant);
    json_object_update_new(
        json, json_pack("{s:s++, s:s*, s:s, s:s*, s:b}", "reference", reference.name, "@", id,
                        "name", name, "template", reference.name, "tag",
                        *reference.tag ? reference.tag : NULL, "is_dockers", is_dockers(template)));
    return codec_new(&image_codec, json);
}

static int compare_ages(const void *left, const void *right)
{
    const DockerImage *one = (*(GPtrArray *const *)left)->pdata[0];
    const DockerImage *other = (*(GPtrArray *const *)right)->pdata[0];
    return strcmp(other->built_at, one->built_at);
}

GPtrArray *image_list(Client *client, const char *id_start, GError **error)
{
    g_autofree char *path =
        id_start ? client_path("/v1/templates?digest=%s", id_start) : g_strdup("/v1/templates");
    auto_json json_t *templates = client_list(client, path, error);
    if (!templates)
        return NULL;
    GPtrArray *images = g_ptr_array_new_with_free_func((GDestroyNotify)g_ptr_array_unref);
    g_autoptr(GTree) by_id = g_tree_new((GCompareFunc)strcmp);
    for (size_t i = 0; i < json_array_size(templates); i++) {
        const json_t *template = json_array_get(templates, i);
        const json_t *variants = json_object_get(template, "variants");
        for (size_t j = 0; j < json_array_size(variants); j++) {
            g_autoptr(DockerImage) image = image_new(template, json_array_get(variants, j));
            if (!image || !g_str_has_prefix(image->id, id_start ?: ""))
                continue;
            GPtrArray *names = g_tree_lookup(by_id, image->id);
            if (!names) {
                names = g_ptr_array_new_with_free_func(codec_free);
                g_tree_insert(by_id, (char *)image->id, names);
                g_ptr_array_add(images, names);
            }
            g_ptr_array_add(names, g_steal_pointer(&image));
        }
    }
    g_ptr_array_sort(images, compare_ages);
    return images;
}

static bool is_named(const DockerImage *image, const TemplateReference *wanted, const char *text)
{
    const char *digest = strchr(text, '@');
    return g_strcmp0(image->tag, wanted->tag) == 0 ||
           (digest && digest[1] && g_str_has_prefix(image->id, digest + 1));
}

/* Both leave *ret alone if there is none. */
static bool find_by_name(Client *client, const char *text, DockerImage **ret, GError **error)
{
    ImageReference given;
    TemplateReference wanted;
    if (!(image_reference_parse(text, &given, NULL) &&
          image_reference_to_template(&given, &wanted, NULL)) &&
        !template_reference_parse(text, &wanted, NULL))
        return true;
    g_autofree char *path = client_path("/v1/templates/%s", wanted.name);
    g_autoptr(GError) cause = NULL;
    auto_json json_t *template = client_call(client, "GET", path, NULL, &cause);
    if (cause && !error_is(cause, ERROR_NOT_FOUND)) {
        g_propagate_error(error, g_steal_pointer(&cause));
        return false;
    }
    const json_t *variants = json_object_get(template, "variants");
    for (size_t i = 0; !*ret && i < json_array_size(variants); i++) {
        g_autoptr(DockerImage) image = image_new(template, json_array_get(variants, i));
        if (image && is_named(image, &wanted, text))
            *ret = g_steal_pointer(&image);
    }
    return true;
}

static bool find_by_id(Client *client, const char *text, DockerImage **ret, GError **error)
{
    const char *hex = text + (g_str_has_prefix(text, ID_PREFIX) ? strlen(ID_PREFIX) : 0);
    if (!*hex || hex[strspn(hex, HEX_DIGITS)] || strlen(hex) > 64)
        return true;
    g_autofree char *start = g_strconcat(ID_PREFIX, hex, NULL);
    g_autoptr(GPtrArray) images = image_list(client, start, error);
    if (images && images->len == 1)
        *ret = g_ptr_array_steal_index(images->pdata[0], 0);
    return images != NULL;
}

DockerImage *image_find(Client *client, const char *text, GError **error)
{
    DockerImage *image = NULL;
    if ((!g_str_has_prefix(text, ID_PREFIX) && !find_by_name(client, text, &image, error)) ||
        (!image && !find_by_id(client, text, &image, error)))
        return NULL;
    if (!image) {
        g_autofree char *name = image_name_normalize(text, NULL);
        error_set(error, ERROR_NOT_FOUND, "No such image: %s", name ?: text);
    }
    return image;
}

json_t *image_docker_config(const DockerImage *image)
{
    json_t *env = json_array();
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach (image->env, name, value)
        json_array_append_new(env, json_sprintf("%s=%s", name, json_string_value(value) ?: ""));
    json_t *config = image_config_to_oci(&image->config);
    json_object_update_new(config,
                           json_pack("{s:o, s:s, s:s}", "Env", env, "User", image->user ?: "",
                                     "WorkingDir", image->workdir ?: ""));
    return config;
}

static bool parse_name(const char *text, TemplateReference *ret, GError **error)
{
    ImageReference reference;
    return (image_reference_parse(text, &reference, error) &&
            image_reference_to_template(&reference, ret, error)) ||
           fail_prefix(error, "invalid reference format");
}

char *image_name_normalize(const char *text, GError **error)
{
    TemplateReference reference;
    return parse_name(text, &reference, error) ? image_name_of_template(&reference) : NULL;
}

static bool add_tag(Client *client, const char *reference, const char *template, const char *tag,
                    GError **error)
{
    g_autofree char *path = client_path(TEMPLATES_PATH "/%s/tags/%s", template, tag);
    auto_json json_t *body = json_pack("{s:s}", "source", reference);
    SCOPE_LOCK(&naming_lock);
    return template_ensure(client, template, DESCRIPTION, error) &&
           client_do(client, "PUT", path, body, error);
}

/* Others make their sandboxes from the tags of a native template, so those are never moved. */
static bool check_name_is_free(Client *client, const char *reference, const char *name,
                               GError **error)
{
    g_autoptr(DockerImage) holder = NULL;
    if (!find_by_name(client, name, &holder, error))
        return false;
    if (!holder || holder->is_dockers)
        return true;
    g_autoptr(DockerImage) image = image_find(client, reference, NULL);
    return (image && g_str_equal(image->id, holder->id)) || image_fail_native(holder, error);
}

bool image_add_name(Client *client, const char *reference, const char *name, GError **error)
{
    TemplateReference target;
    return parse_name(name, &target, error) && check_name_is_free(client, reference, name, error) &&
           add_tag(client, reference, target.name, target.tag, error);
}

bool image_fail_native(const DockerImage *image, GError **error)
{
    return fail(error, ERROR_FORBIDDEN,
                "%s belongs to a template that `space docker` did not make; only `space template` "
                "replaces or removes it",
                image->name ?: image->reference);
}

bool image_add_nameless(Client *client, const char *template, GError **error)
{
    return add_tag(client, template, NAMELESS, template, error) &&
           image_untag(client, &(DockerImage){.template = NAMELESS, .tag = template}, error);
}

bool image_untag(Client *client, const DockerImage *image, GError **error)
{
    g_autofree char *path = client_path(TEMPLATES_PATH "/%s/tags/%s", image->template, image->tag);
    return client_do(client, "DELETE", path, NULL, error);
}

bool image_delete(Client *client, const DockerImage *image, GError **error)
{
    if (!image->is_dockers || !image->release_id)
        return image_fail_native(image, error);
    g_autofree char *release = client_path(RELEASES_PATH "/%s", image->release_id);
    g_autofree char *path = client_path(TEMPLATES_PATH "/%s", image->template);
    SCOPE_LOCK(&naming_lock);
    auto_json json_t *left = client_do(client, "DELETE", release, NULL, error)
                                 ? client_call(client, "GET", path, NULL, error)
                                 : NULL;
    return left && (json_array_size(json_object_get(left, "variants")) > 0 ||
                    client_do(client, "DELETE", path, NULL, error));
}

static bool apply_change(json_t *settings, const Step *step, char escape, GError **error)
{
    json_t *env = json_object_get(settings, "env");
    bool uses_shell = (step->kind == STEP_CMD || step->kind == STEP_ENTRYPOINT) && !step->is_argv;
    auto_json json_t *words = uses_shell ? json_pack("[s, s]", "/bin/sh", "-c") : json_array();
    for (size_t i = 0; i < step->words->len; i++) {
        g_autofree char *word =
            word_expand(step->words->pdata[i], step->syntax, escape, env, error);
        if (!word)
            return false;
        json_array_append_new(words, json_text(word));
    }
    const char *first = json_string_value(json_array_get(words, 0));
    if (step->kind >= STEP_CMD)
        return json_object_set_new(
                   settings, "config",
                   config_step_apply(json_object_get(settings, "config"), step, words, error)) == 0;
    if (step->kind == STEP_ENV) {
        for (size_t i = 0; i < json_array_size(words); i += 2)
            json_object_set(env, json_string_value(json_array_get(words, i)),
                            json_array_get(words, i + 1));
    } else if (step->kind == STEP_USER) {
        json_object_set_new(settings, "user", json_string(first));
    } else if (step->kind == STEP_WORKDIR) {
        g_autofree char *path =
            g_canonicalize_filename(first, json_get_string(settings, "workdir") ?: "/");
        json_object_set_new(settings, "workdir", json_string(path));
    } else {
        return fail(error, ERROR_INVALID, "`%s` is not a valid change command", step->title);
    }
    return true;
}

static bool apply_changes(json_t *settings, const char *changes, GError **error)
{
    g_autofree char *text = g_strconcat("FROM scratch\n", changes, NULL);
    g_autoptr(Plan) plan = dockerfile_parse(text, strlen(text), error);
    if (!plan)
        return false;
    const Stage *stage = plan->stages->pdata[0];
    for (size_t i = 0; i < stage->steps->len; i++)
        if (!apply_change(settings, stage->steps->pdata[i], plan->escape, error))
            return false;
    return plan->stages->len == 1 ||
           fail(error, ERROR_INVALID, "FROM is not a valid change command");
}

char *image_amend(Client *client, const char *template, const json_t *oci, const char *changes,
                  GError **error)
{
    auto_json json_t *whole = json_pack("{s:O}", "config", oci);
    auto_json json_t *body = image_settings_from_config(whole, error);
    g_autoptr(DockerImage) before =
        body && apply_changes(body, changes, error) ? image_find(client, template, error) : NULL;
    if (!before)
        return NULL;
    json_object_del(body, "shell");
    json_object_set_new(body, "source", json_string(template));
    g_autofree char *path = client_path(TEMPLATES_PATH "/%s/tags/latest", template);
    g_autoptr(DockerImage) after =
        client_do(client, "PUT", path, body, error) && image_delete(client, before, error)
            ? image_find(client, template, error)
            : NULL;
    return after ? g_strdup(after->id) : NULL;
}

char *image_template_new(Client *client, GError **error)
{
    g_autofree char *hex = random_hex(8);
    g_autofree char *name = g_strconcat(NAMELESS "-", hex, NULL);
    return template_ensure(client, name, DESCRIPTION, error) ? g_steal_pointer(&name) : NULL;
}
