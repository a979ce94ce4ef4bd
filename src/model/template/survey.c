#include "model/template/survey.h"

#include "model/template/run_mount.h"
#include "model/template/words.h"

#include <string.h>

static json_t *global_arguments(const Plan *plan, json_t *arguments)
{
    json_t *variables = json_copy(arguments);
    for (size_t i = 0; i < plan->preamble->len; i++) {
        const Step *step = plan->preamble->pdata[i];
        for (size_t j = 0; j < step->words->len; j++) {
            g_auto(GStrv) pair = g_strsplit(step->words->pdata[j], "=", 2);
            g_autofree char *value =
                pair[1] ? word_expand(pair[1], step->syntax, plan->escape, variables, NULL) : NULL;
            if (value && !json_object_get(arguments, pair[0]))
                json_object_set_new(variables, pair[0], json_text(value));
        }
    }
    return variables;
}

static void add_image(GPtrArray *images, const Plan *plan, const char *word,
                      const json_t *variables)
{
    g_autofree char *name = word_expand(word, WORDS_DOCKERFILE, plan->escape, variables, NULL);
    if (name && !g_str_equal(name, "scratch") && name[strspn(name, G_CSET_DIGITS)] &&
        plan_find_stage(plan, name, plan->stages->len) < 0)
        g_ptr_array_add(images, g_steal_pointer(&name));
}

/* NULL if it cannot be told without the stage's variables. */
static RunMount *guess_mount(const Plan *plan, const Step *step, size_t index,
                             const json_t *variables)
{
    g_autofree char *text =
        word_expand(step->mounts->pdata[index], step->syntax, plan->escape, variables, NULL);
    return text ? run_mount_parse(text, NULL) : NULL;
}

GPtrArray *survey_origins(const Plan *plan, json_t *arguments)
{
    GPtrArray *images = g_ptr_array_new_with_free_func(g_free);
    auto_json json_t *variables = global_arguments(plan, arguments);
    for (size_t i = 0; i < plan->stages->len; i++) {
        const Stage *stage = plan->stages->pdata[i];
        add_image(images, plan, stage->origin, variables);
        for (size_t j = 0; j < stage->steps->len; j++) {
            const Step *step = stage->steps->pdata[j];
            if (step->from)
                add_image(images, plan, step->from, variables);
            for (size_t k = 0; k < step->mounts->len; k++) {
                g_autoptr(RunMount) mount = guess_mount(plan, step, k, variables);
                if (mount && mount->from)
                    add_image(images, plan, mount->from, variables);
            }
        }
    }
    return images;
}

static bool reads_context(const Plan *plan, const Step *step)
{
    for (size_t i = 0; step->kind == STEP_COPY && !step->from && i + 1 < step->words->len; i++)
        if (!source_is_remote(step->words->pdata[i]))
            return true;
    for (size_t i = 0; i < step->mounts->len; i++) {
        g_autoptr(RunMount) mount = guess_mount(plan, step, i, NULL);
        if (mount && mount->type == RUN_MOUNT_BIND && !mount->from)
            return true;
    }
    return false;
}

bool survey_uses_context(const Plan *plan)
{
    for (size_t i = 0; i < plan->stages->len; i++) {
        const Stage *stage = plan->stages->pdata[i];
        for (size_t j = 0; j < stage->steps->len; j++)
            if (reads_context(plan, stage->steps->pdata[j]))
                return true;
    }
    return false;
}
