#include "model/template/plan.h"

#include "base/id.h"

#include <string.h>

#define DIGEST_PREFIX "sha256:"
#define TITLE_CHARACTERS_MAX 200

static void document_free(void *data)
{
    Document *document = data;
    g_free(document->name);
    g_bytes_unref(document->content);
    g_free(document);
}

static void step_free(void *data)
{
    Step *step = data;
    g_free(step->place);
    g_free(step->title);
    g_ptr_array_unref(step->words);
    g_free(step->user);
    g_free(step->from);
    g_free(step->archive_digest);
    g_free(step->file_digest);
    g_ptr_array_unref(step->documents);
    g_free(step->mode);
    g_ptr_array_unref(step->excludes);
    g_free(step->checksum);
    g_ptr_array_unref(step->mounts);
    g_free(step);
}

static void stage_free(void *data)
{
    Stage *stage = data;
    g_free(stage->origin);
    g_free(stage->platform);
    g_ptr_array_unref(stage->layers);
    g_free(stage->name);
    g_free(stage->place);
    g_ptr_array_unref(stage->steps);
    g_free(stage);
}

Plan *plan_new(void)
{
    Plan *plan = g_new(Plan, 1);
    *plan = (Plan){.stages = g_ptr_array_new_with_free_func(stage_free),
                   .preamble = g_ptr_array_new_with_free_func(step_free),
                   .escape = '\\',
                   .arguments = json_object()};
    return plan;
}

void plan_free(Plan *plan)
{
    if (!plan)
        return;
    g_ptr_array_unref(plan->stages);
    g_ptr_array_unref(plan->preamble);
    g_free(plan->context_digest);
    json_decref(plan->arguments);
    g_free(plan);
}

Stage *plan_add_stage(Plan *plan, OriginKind kind, const char *origin, const char *place,
                      GError **error)
{
    if (plan->stages->len == PLAN_STAGES_MAX) {
        error_set(error, ERROR_INVALID, "a build may have at most %d stages", PLAN_STAGES_MAX);
        return NULL;
    }
    Stage *stage = g_new(Stage, 1);
    *stage = (Stage){.origin_kind = kind,
                     .origin = g_strdup(origin),
                     .layers = g_ptr_array_new_with_free_func(g_free),
                     .place = g_strdup(place),
                     .steps = g_ptr_array_new_with_free_func(step_free)};
    g_ptr_array_add(plan->stages, stage);
    return stage;
}

static char *shorten(const char *title)
{
    g_autofree char *valid = g_utf8_make_valid(title, (gssize)strcspn(title, "\n"));
    if (g_utf8_strlen(valid, -1) <= TITLE_CHARACTERS_MAX)
        return g_steal_pointer(&valid);
    *g_utf8_offset_to_pointer(valid, TITLE_CHARACTERS_MAX) = '\0';
    return g_strconcat(valid, "...", NULL);
}

Step *plan_add_step(Plan *plan, StepKind kind, const char *place, const char *title, GError **error)
{
    if (plan->step_count == PLAN_STEPS_MAX) {
        error_set(error, ERROR_INVALID, "a build may have at most %d steps", PLAN_STEPS_MAX);
        return NULL;
    }
    plan->step_count++;
    Step *step = g_new(Step, 1);
    *step = (Step){.kind = kind,
                   .place = g_strdup(place),
                   .title = shorten(title),
                   .words = g_ptr_array_new_with_free_func(g_free),
                   .mounts = g_ptr_array_new_with_free_func(g_free),
                   .excludes = g_ptr_array_new_with_free_func(g_free),
                   .documents = g_ptr_array_new_with_free_func(document_free)};
    const Stage *stage = plan->stages->len ? plan->stages->pdata[plan->stages->len - 1] : NULL;
    g_ptr_array_add(stage ? stage->steps : plan->preamble, step);
    return step;
}

void step_add_word(Step *step, const char *word)
{
    g_ptr_array_add(step->words, g_strdup(word));
}

void step_add_document(Step *step, const char *name, const void *content, size_t size,
                       WordSyntax syntax)
{
    Document *document = g_new(Document, 1);
    *document = (Document){g_strdup(name), g_bytes_new(content, size), syntax};
    g_ptr_array_add(step->documents, document);
}

int plan_find_stage(const Plan *plan, const char *name, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const Stage *stage = plan->stages->pdata[i];
        if (stage->name && g_ascii_strcasecmp(stage->name, name) == 0)
            return (int)i;
    }
    return -1;
}

bool plan_set_target(Plan *plan, const char *name, GError **error)
{
    int index = plan_find_stage(plan, name, plan->stages->len);
    if (index < 0)
        return fail(error, ERROR_INVALID, "there is no stage named `%s`", name);
    g_ptr_array_set_size(plan->stages, index + 1);
    return true;
}

bool source_is_remote(const char *source)
{
    return strstr(source, "://") || g_str_has_prefix(source, "git@");
}

bool content_digest_is_valid(const char *digest)
{
    uint8_t bytes[32];
    return digest && g_str_has_prefix(digest, DIGEST_PREFIX) &&
           hex_decode(digest + strlen(DIGEST_PREFIX), bytes, sizeof bytes);
}

char *content_digest_of(const void *data, size_t size)
{
    g_autofree char *hex = g_compute_checksum_for_data(G_CHECKSUM_SHA256, data, size);
    return g_strconcat(DIGEST_PREFIX, hex, NULL);
}
