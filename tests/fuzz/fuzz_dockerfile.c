/* What a template is built from: Dockerfiles, recipes, .dockerignore, references and manifests. */
#include "fuzz.h"

#include "model/template/config_step.h"
#include "model/template/dockerfile.h"
#include "model/template/dockerignore.h"
#include "model/template/file_mode.h"
#include "model/template/image_reference.h"
#include "model/template/manifest.h"
#include "model/template/recipe.h"
#include "model/template/words.h"
#include "model/template_reference.h"

#include <sys/stat.h>

#define REFERENCE_MAX_LENGTH 255

static void log_word(const Plan *plan, const char *word, WordSyntax syntax, GString *log)
{
    static json_t *variables;
    if (!variables)
        variables = json_pack("{s:s, s:s}", "A", "/usr/lib/a.tar.gz", "EMPTY", "");
    g_autoptr(GError) error = NULL;
    g_autofree char *value = word_expand(word, syntax, plan->escape, variables, &error);
    g_string_append_printf(log, "[%s]", fuzz_outcome(value, &error) ? value : "?");
}

/* What a step makes of an image's configuration survives the way to Docker's form. */
static void check_config_step(const Step *step)
{
    auto_json json_t *words = json_array();
    for (size_t i = 0; i < step->words->len; i++)
        json_array_append_new(words, json_text(step->words->pdata[i]));
    g_autoptr(GError) error = NULL;
    auto_json json_t *json = config_step_apply(NULL, step, words, &error);
    if (!fuzz_outcome(json, &error))
        return;
    ImageConfig config = image_config_decode(json);
    auto_json json_t *oci = image_config_to_oci(&config);
    auto_json json_t *again = image_config_from_oci(oci);
    g_assert_true(json_equal(json, again));
}

static void log_steps(const Plan *plan, const GPtrArray *steps, GString *log)
{
    for (size_t i = 0; i < steps->len; i++) {
        const Step *step = steps->pdata[i];
        g_assert_true(g_utf8_validate(step->title, -1, NULL));
        /* The builder takes these for granted. */
        if (step->kind == STEP_ENV || step->kind == STEP_LABEL)
            g_assert_cmpuint(step->words->len % 2, ==, 0);
        else if (step->kind < STEP_NOTE)
            g_assert_cmpuint(step->words->len, >, 0);
        g_string_append_printf(log, "\n%s %d", step->place, step->kind);
        for (size_t j = 0; j < step->words->len; j++)
            log_word(plan, step->words->pdata[j], step->syntax, log);
        mode_t mode = S_IFREG;
        if (step->mode && file_mode_apply(step->mode, &mode))
            g_assert_cmpuint(mode & ~07777U, ==, S_IFREG);
        if (step->kind >= STEP_CMD)
            check_config_step(step);
        for (size_t j = 0; j < step->documents->len; j++) {
            const Document *document = step->documents->pdata[j];
            size_t size = 0;
            const char *bytes = g_bytes_get_data(document->content, &size);
            g_autofree char *text = g_strndup(size ? bytes : "", size);
            log_word(plan, text, document->syntax, log);
        }
    }
}

static void log_plan(const Plan *plan, GString *log)
{
    g_assert_true(plan->stages->len >= 1 && plan->stages->len <= PLAN_STAGES_MAX);
    g_assert_cmpuint(plan->step_count, <=, PLAN_STEPS_MAX);
    log_steps(plan, plan->preamble, log);
    for (size_t i = 0; i < plan->stages->len; i++) {
        const Stage *stage = plan->stages->pdata[i];
        log_word(plan, stage->origin, stage->syntax, log);
        log_steps(plan, stage->steps, log);
    }
}

static char *describe_dockerfile(const char *data, size_t size)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(Plan) plan = dockerfile_parse(data, size, &error);
    GString *log = g_string_new(error ? error->message : "");
    if (fuzz_outcome(plan, &error))
        log_plan(plan, log);
    return g_string_free(log, FALSE);
}

/* Saved as Windows would, in UTF-16 with CRLF, it gives the same plan or the same error. */
static void fuzz_dockerfile(FuzzInput input)
{
    g_autofree char *plain = describe_dockerfile(input.data, input.size);
    g_autoptr(GString) text = g_string_new_len(input.data, (gssize)input.size);
    if (!g_utf8_validate_len(text->str, text->len, NULL) || strchr(text->str, '\r') ||
        g_str_has_prefix(text->str, "\ufeff"))
        return;
    g_string_replace(g_string_prepend(text, "\ufeff"), "\n", "\r\n", 0);
    glong count = 0;
    g_autofree gunichar2 *wide = g_utf8_to_utf16(text->str, -1, NULL, &count, NULL);
    g_autofree char *converted = describe_dockerfile((char *)wide, (size_t)count * sizeof *wide);
    g_assert_cmpstr(plain, ==, converted);
}

static void fuzz_recipe(FuzzInput input)
{
    auto_json json_t *json = fuzz_take_json(&input);
    g_autoptr(GError) error = NULL;
    g_auto(Recipe) recipe = {0};
    g_autoptr(GString) log = g_string_new(NULL);
    if (fuzz_outcome(recipe_read(json, &recipe, &error), &error))
        log_plan(recipe.plan, log);
}

/* A folder, a form feed, and the rules. One that may be skipped holds nothing that is wanted. */
static void fuzz_ignore_rules(FuzzInput input)
{
    g_autofree char *folder = fuzz_take_text(&input);
    g_autoptr(GError) error = NULL;
    g_autoptr(IgnoreRules) rules = ignore_rules_parse(input.data, input.size, &error);
    if (!fuzz_outcome(rules, &error) || !g_utf8_validate(folder, -1, NULL))
        return;
    g_autofree char *file = g_strconcat(folder, "/file", NULL);
    if (ignore_rules_exclude(rules, folder) && !ignore_rules_reach_into(rules, folder))
        g_assert_true(ignore_rules_exclude(rules, file));
}

static char *format_reference(const ImageReference *image)
{
    return g_strconcat(image->registry, "/", image->repository,
                       content_digest_is_valid(image->version) ? "@" : ":", image->version, NULL);
}

/* The parts go into a URL as they are. */
static void fuzz_reference(FuzzInput input)
{
    g_autofree char *text = fuzz_take_text(&input);
    g_autoptr(GError) error = NULL;
    TemplateReference template;
    if (fuzz_outcome(template_reference_parse(text, &template, &error), &error))
        g_assert_true(template_name_is_valid(template.name) &&
                      !template.tag[0] != !template.digest[0]);
    ImageReference image, again;
    if (!fuzz_outcome(image_reference_parse(text, &image, &error), &error))
        return;
    g_autofree char *normal = format_reference(&image);
    g_assert_true(!strpbrk(normal, "?#%\\ \r\n") && !strstr(image.repository, ".."));
    if (strlen(normal) > REFERENCE_MAX_LENGTH)
        return;
    g_assert_true(image_reference_parse(normal, &again, NULL));
    g_autofree char *normal_again = format_reference(&again);
    g_assert_cmpstr(normal, ==, normal_again);
}

static json_t *fetch_next(const char *digest, void *input, GError **error)
{
    g_assert_true(content_digest_is_valid(digest));
    json_t *document = fuzz_take_json(input);
    if (!document)
        error_set(error, ERROR_NOT_FOUND, "there is no such manifest");
    return document;
}

/* Any indexes, a manifest and a configuration, parted by form feeds. */
static void fuzz_image(FuzzInput input)
{
    auto_json json_t *top = fuzz_take_json(&input);
    g_autoptr(GError) error = NULL;
    g_auto(ImageManifest) manifest = {0};
    if (!fuzz_outcome(image_manifest_resolve(top, fetch_next, &input, &manifest, &error), &error))
        return;
    g_assert_true(content_digest_is_valid(manifest.config_digest));
    for (size_t i = 0; i < manifest.layers->len; i++)
        g_assert_true(content_digest_is_valid(manifest.layers->pdata[i]));
    auto_json json_t *config = fuzz_take_json(&input);
    auto_json json_t *settings = image_settings_from_config(config, &error);
    if (!fuzz_outcome(settings, &error))
        return;
    const char *workdir = json_get_string(settings, "workdir");
    g_assert_true(json_is_object(json_object_get(settings, "env")));
    g_assert_true(!workdir || (workdir[0] == '/' && !strstr(workdir, "/../")));
}

const FuzzMode fuzz_modes[] = {
    {'d', fuzz_dockerfile}, {'c', fuzz_recipe}, {'i', fuzz_ignore_rules},
    {'r', fuzz_reference},  {'m', fuzz_image},  {0},
};
