#include "model/template/recipe.h"

#include "base/base64.h"
#include "base/tool.h"
#include "model/service.h"
#include "model/template/dockerfile.h"
#include "model/template/image_reference.h"
#include "model/template/manifest.h"
#include "model/template_reference.h"

#include <string.h>

#define BROWSERS_VARIABLE "PLAYWRIGHT_BROWSERS_PATH"

/* Reads an object whose one member's name chooses among `choices`. */
typedef struct {
    const char *name; /* NULL ends a table */
    const char *const *members;
    bool (*read)(const json_t *body, Plan *plan, const char *place, GError **error);
} Choice;

static bool read_choice(const json_t *json, const Choice *choices, Plan *plan, const char *place,
                        GError **error)
{
    if (json_object_size(json) != 1)
        return fail(error, ERROR_SHAPE, "%s: must be an object with exactly one member", place);
    const char *name = json_object_iter_key(json_object_iter((json_t *)json));
    for (const Choice *choice = choices; choice->name; choice++) {
        json_t *body = NULL;
        if (g_str_equal(choice->name, name))
            return (json_read_object(json, name, JSON_REQUIRED, &body, error) &&
                    json_check_members(body, choice->members, error) &&
                    choice->read(body, plan, place, error)) ||
                   fail_prefix(error, "%s", place);
    }
    return fail(error, ERROR_INVALID, "%s: `%.40s` is not supported", place, name);
}

static bool read_digest(const json_t *json, const char *key, JsonNeed need, char **ret,
                        GError **error)
{
    const char *text = NULL;
    if (!json_read_string(json, key, need, &text, error))
        return false;
    if (!text)
        return true;
    *ret = g_strconcat(g_str_has_prefix(text, "sha256:") ? "" : "sha256:", text, NULL);
    return content_digest_is_valid(*ret) ||
           fail_field(error, key, "`%s` must be a SHA-256 digest in lower-case hex", key);
}

static bool read_words(const json_t *json, const char *key, JsonNeed need, GPtrArray *words,
                       GError **error)
{
    json_t *list = NULL;
    if (!json_read_array(json, key, need, &list, error))
        return false;
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *word = json_string_value(json_array_get(list, i));
        if (!word)
            return fail(error, ERROR_SHAPE, "`%s` must hold only strings", key);
        g_ptr_array_add(words, g_strdup(word));
    }
    return true;
}

static bool read_template(const json_t *body, Plan *plan, const char *place, GError **error)
{
    const char *base = NULL;
    TemplateReference reference;
    return json_read_string(body, "base", JSON_REQUIRED, &base, error) &&
           template_reference_parse(base, &reference, error) &&
           plan_add_stage(plan, ORIGIN_TEMPLATE, base, place, error);
}

static bool read_image(const json_t *body, Plan *plan, const char *place, GError **error)
{
    const char *image = NULL;
    ImageReference reference;
    return json_read_string(body, "reference", JSON_REQUIRED, &image, error) &&
           image_reference_parse(image, &reference, error) &&
           plan_add_stage(plan, ORIGIN_IMAGE, image, place, error);
}

static bool read_upload(const json_t *body, Plan *plan, const char *place, GError **error)
{
    g_autofree char *config = NULL;
    if (!read_digest(body, "config", JSON_REQUIRED, &config, error))
        return false;
    Stage *stage = plan_add_stage(plan, ORIGIN_UPLOAD, config, place, error);
    if (!stage || !read_words(body, "layers", JSON_REQUIRED, stage->layers, error))
        return false;
    for (size_t i = 0; i < stage->layers->len; i++)
        if (!content_digest_is_valid(stage->layers->pdata[i]))
            return fail(error, ERROR_INVALID, "each layer is `sha256:` and 64 hex digits");
    return stage->layers->len <= IMAGE_LAYERS_MAX ||
           fail(error, ERROR_INVALID, "the image has over %d layers", IMAGE_LAYERS_MAX);
}

static bool read_dockerfile(const json_t *body, Plan *plan, G_GNUC_UNUSED const char *place,
                            GError **error)
{
    const char *text = NULL;
    const char *target = NULL;
    json_t *arguments = NULL;
    if (!json_read_string(body, "dockerfile", JSON_REQUIRED, &text, error) ||
        !json_read_string(body, "target", JSON_OPTIONAL, &target, error) ||
        !json_read_object(body, "build_args", JSON_OPTIONAL, &arguments, error) ||
        !fields_check_env(arguments, error))
        return false;
    g_autoptr(Plan) parsed = dockerfile_parse(text, strlen(text), error);
    if (!parsed)
        return false;
    Plan empty = *plan;
    *plan = *parsed;
    *parsed = empty;
    json_object_update(plan->arguments, arguments);
    return read_digest(body, "context_sha256", JSON_OPTIONAL, &plan->context_digest, error) &&
           (!target || plan_set_target(plan, target, error));
}

static Step *add_step(Plan *plan, StepKind kind, const char *place, const char *keyword,
                      const char *subject, GError **error)
{
    g_autofree char *title = g_strjoin(" ", keyword, subject, NULL);
    return plan_add_step(plan, kind, place, title, error);
}

/* A recipe sets a system up, so its commands are root's unless they say otherwise. */
static bool add_run(Plan *plan, const char *place, const char *command, const char *user,
                    GError **error)
{
    Step *step = add_step(plan, STEP_RUN, place, "RUN", command, error);
    if (!step)
        return false;
    step_add_word(step, command);
    step->user = g_strdup(user ? user : "0");
    return true;
}

static bool read_run(const json_t *body, Plan *plan, const char *place, GError **error)
{
    const char *command = NULL;
    const char *user = NULL;
    return json_read_string(body, "command", JSON_REQUIRED, &command, error) &&
           json_read_string(body, "user", JSON_OPTIONAL, &user, error) &&
           add_run(plan, place, command, user, error);
}

static bool add_installer(const json_t *body, const char *start, const char *key, Plan *plan,
                          const char *place, GError **error)
{
    g_autoptr(GPtrArray) words = g_ptr_array_new_with_free_func(g_free);
    if (!read_words(body, "extra_args", JSON_OPTIONAL, words, error) ||
        !read_words(body, key, JSON_REQUIRED, words, error))
        return false;
    g_autoptr(GString) command = g_string_new(start);
    for (size_t i = 0; i < words->len; i++) {
        g_autofree char *quoted = g_shell_quote(words->pdata[i]);
        g_string_append_printf(command, " %s", quoted);
    }
    return add_run(plan, place, command->str, NULL, error);
}

static bool read_packages(const json_t *body, Plan *plan, const char *place, GError **error)
{
    static const char *const commands[][2] = {
        {"apt", "apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y"},
        {"pip", "PIP_BREAK_SYSTEM_PACKAGES=1 python3 -m pip install --no-cache-dir"},
        /* Debian 12's npm fails in the root folder. Node looks in /node_modules from everywhere. */
        {"npm", "{ [ \"$PWD\" != / ] || { mkdir -p /opt/npm && cd /opt/npm &&"
                " ln -sfT /opt/npm/node_modules /node_modules; }; } && npm install"},
        {"npm_global", "npm install --global"},
    };
    const char *manager = NULL;
    if (!json_read_string(body, "manager", JSON_REQUIRED, &manager, error))
        return false;
    for (size_t i = 0; i < G_N_ELEMENTS(commands); i++)
        if (g_str_equal(manager, commands[i][0]))
            return add_installer(body, commands[i][1], "packages", plan, place, error);
    return fail_field(error, "manager", "`manager` must be apt, pip, npm or npm_global");
}

/* Left to itself it would install in root's home, where no other user finds the browsers. */
static bool read_playwright(const json_t *body, Plan *plan, const char *place, GError **error)
{
    Step *step = add_step(plan, STEP_ENV, place, "ENV", BROWSERS_VARIABLE, error);
    if (!step)
        return false;
    step->syntax = WORDS_DOCKERFILE;
    step_add_word(step, BROWSERS_VARIABLE);
    step_add_word(step, "${" BROWSERS_VARIABLE ":-/opt/ms-playwright}");
    return add_installer(body, "playwright install --with-deps", "browsers", plan, place, error);
}

static bool add_pairs(Step *step, json_t *pairs, GError **error)
{
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach (pairs, name, value) {
        if (!json_is_string(value))
            return fail(error, ERROR_SHAPE, "the value of `%.40s` must be a string", name);
        step_add_word(step, name);
        step_add_word(step, json_string_value(value));
    }
    return true;
}

static bool read_env(const json_t *body, Plan *plan, const char *place, GError **error)
{
    json_t *variables = NULL;
    if (!json_read_object(body, "vars", JSON_REQUIRED, &variables, error) ||
        !fields_check_env(variables, error))
        return false;
    Step *step = plan_add_step(plan, STEP_ENV, place, "ENV", error);
    return step && add_pairs(step, variables, error);
}

static bool read_label(const json_t *body, Plan *plan, const char *place, GError **error)
{
    json_t *labels = NULL;
    if (!json_read_object(body, "values", JSON_REQUIRED, &labels, error))
        return false;
    if (json_object_size(labels) == 0)
        return fail_field(error, "values", "`values` is empty");
    Step *step = plan_add_step(plan, STEP_LABEL, place, "LABEL", error);
    return step && add_pairs(step, labels, error);
}

static bool add_inline_file(Step *step, const char *name, const char *base64, GError **error)
{
    g_autoptr(GBytes) content = base64_decode(base64, error);
    if (!content)
        return fail_prefix(error, "`inline_bytes_base64`");
    step_add_document(step, name, g_bytes_get_data(content, NULL), g_bytes_get_size(content),
                      WORDS_LITERAL);
    return true;
}

static bool read_copy(const json_t *body, Plan *plan, const char *place, GError **error)
{
    const char *destination = NULL;
    const char *base64 = NULL;
    if (!json_read_string(body, "dest", JSON_REQUIRED, &destination, error) ||
        !json_read_string(body, "inline_bytes_base64", JSON_OPTIONAL, &base64, error))
        return false;
    if (!*destination || g_str_has_suffix(destination, "/"))
        return fail_field(error, "dest", "`dest` must be the path of a file");
    Step *step = add_step(plan, STEP_COPY, place, "COPY", destination, error);
    if (!step || !read_digest(body, "blob_sha256", JSON_OPTIONAL, &step->file_digest, error))
        return false;
    if (!base64 == !step->file_digest)
        return fail(error, ERROR_INVALID, "give one of `inline_bytes_base64` and `blob_sha256`");
    if (step->file_digest)
        step_add_word(step, "file");
    step_add_word(step, destination);
    return !base64 || add_inline_file(step, "file", base64, error);
}

static bool read_plan(const json_t *json, Plan *plan, GError **error)
{
    const Choice origins[] = {
        {"from_template", ARGV("base"), read_template},
        {"from_image", ARGV("reference"), read_image},
        {"from_layers", ARGV("config", "layers"), read_upload},
        {"from_dockerfile", ARGV("dockerfile", "context_sha256", "build_args", "target"),
         read_dockerfile},
        {0},
    };
    const Choice kinds[] = {
        {"run", ARGV("command", "user"), read_run},
        {"package_install", ARGV("manager", "packages", "extra_args"), read_packages},
        {"playwright_install", ARGV("browsers"), read_playwright},
        {"env", ARGV("vars"), read_env},
        {"label", ARGV("values"), read_label},
        {"copy", ARGV("dest", "inline_bytes_base64", "blob_sha256"), read_copy},
        {0},
    };
    json_t *origin = NULL;
    json_t *steps = NULL;
    if (!json_read_object(json, "origin", JSON_REQUIRED, &origin, error) ||
        !json_read_array(json, "steps", JSON_OPTIONAL, &steps, error) ||
        !read_choice(origin, origins, plan, "origin", error))
        return false;
    for (size_t i = 0; i < json_array_size(steps); i++) {
        g_autofree char *place = g_strdup_printf("step %zu", i + 1);
        if (!read_choice(json_array_get(steps, i), kinds, plan, place, error))
            return false;
    }
    return true;
}

static bool read_mib(const json_t *config, const char *key, int64_t *ret, GError **error)
{
    int64_t bytes = 0;
    if (!json_read_int(config, key, JSON_OPTIONAL, 1, INT64_MAX - MIB(1), &bytes, error))
        return false;
    *ret = (bytes + MIB(1) - 1) / MIB(1);
    return true;
}

static bool read_shape(const json_t *json, Shape *shape, GError **error)
{
    json_t *config = NULL;
    return json_read_object(json, "build_config", JSON_OPTIONAL, &config, error) &&
           json_check_members(config, ARGV("vcpu", "memory_bytes", "disk_bytes"), error) &&
           json_read_int(config, "vcpu", JSON_OPTIONAL, 1, INT64_MAX, &shape->vcpu, error) &&
           read_mib(config, "memory_bytes", &shape->memory_mib, error) &&
           read_mib(config, "disk_bytes", &shape->disk_mib, error) &&
           fields_check_shape(*shape, error);
}

bool recipe_read(const json_t *json, Recipe *recipe, GError **error)
{
    json_t *metadata = NULL;
    json_t *services = NULL;
    recipe->plan = plan_new();
    return json_check_members(json,
                              ARGV("metadata", "build_config", "origin", "steps", "start_command",
                                   "ready_command", "services"),
                              error) &&
           json_read_object(json, "metadata", JSON_OPTIONAL, &metadata, error) &&
           json_check_members(metadata, ARGV("description"), error) &&
           json_read_string(metadata, "description", JSON_OPTIONAL, &recipe->description, error) &&
           json_read_string(json, "start_command", JSON_OPTIONAL, &recipe->start_command, error) &&
           json_read_string(json, "ready_command", JSON_OPTIONAL, &recipe->ready_command, error) &&
           json_read_array(json, "services", JSON_OPTIONAL, &services, error) &&
           (recipe->services = services_read(services, error)) &&
           read_shape(json, &recipe->shape, error) && read_plan(json, recipe->plan, error);
}

void recipe_done(Recipe *recipe)
{
    g_clear_pointer(&recipe->plan, plan_free);
    g_clear_pointer(&recipe->services, json_decref);
}
