#include "control/builds/stage.h"

#include "control/builds/build_sandbox.h"
#include "control/builds/copy_step.h"
#include "control/builds/edit.h"
#include "control/builds/origin.h"
#include "control/builds/run_step.h"
#include "model/template/config_step.h"
#include "model/template/dockerfile.h"
#include "model/template/manifest.h"
#include "model/template/words.h"

#include <string.h>

/* Steps and stages call each other. */
static json_t *stage_find_disk(Builder *builder, size_t index, const char *name, GError **error);
/* A result is borrowed, and built on first use. */
static const StageState *stage_result(Builder *builder, size_t index, GError **error);

static json_t *variables_of(const json_t *arguments, const json_t *env)
{
    json_t *variables = json_copy((json_t *)arguments);
    json_object_update(variables, (json_t *)env);
    return variables;
}

static const char *word_at(const json_t *words, size_t index)
{
    return json_string_value(json_array_get(words, index));
}

/* Gives `arguments` those that an ARG step declares. */
static bool step_declare(Builder *builder, const Step *step, json_t *arguments, const json_t *env,
                         GError **error)
{
    const Plan *plan = builder->plan;
    for (size_t i = 0; i < step->words->len; i++) {
        g_auto(GStrv) pair = g_strsplit(step->words->pdata[i], "=", 2);
        auto_json json_t *value = json_incref(json_object_get(plan->arguments, pair[0]));
        if (!value && pair[1]) {
            auto_json json_t *variables = variables_of(arguments, env);
            g_autofree char *text =
                word_expand(pair[1], step->syntax, plan->escape, variables, error);
            if (!text)
                return false;
            value = json_text(text);
        }
        json_t *chosen = value ? value : json_object_get(builder->globals, pair[0]);
        if (chosen)
            json_object_set(arguments, pair[0], chosen);
        if (!fields_check_env(arguments, error) || !builder_check(builder, error))
            return false;
    }
    return true;
}

static bool set_env(json_t *settings, bool is_build_only, const json_t *words, GError **error)
{
    if (is_build_only && !json_object_get(settings, "build_env"))
        json_object_set_new(settings, "build_env", json_object());
    json_t *env = json_object_get(settings, is_build_only ? "build_env" : "env");
    for (size_t i = 0; i + 1 < json_array_size(words); i += 2) {
        json_object_del(json_object_get(settings, "build_env"), word_at(words, i));
        json_object_set(env, word_at(words, i), json_array_get(words, i + 1));
    }
    return fields_check_env(env, error);
}

static bool set_workdir(StepRun *run, const char *given, GError **error)
{
    json_t *settings = run->state->settings;
    g_autofree char *path = step_absolute_path(run, given);
    json_object_set_new(settings, "workdir", json_string(path));
    json_t *request = json_pack("{s:s, s:s, s:s*}", "action", "folder", "path", path, "owner",
                                json_get_string(settings, "user"));
    return edit_disk(run->builder, &run->state->disk, request, NULL, error);
}

static bool set_config(StepRun *run, json_t *words, GError **error)
{
    const Step *step = run->step;
    json_t *settings = run->state->settings;
    bool uses_shell = (step->kind == STEP_CMD || step->kind == STEP_ENTRYPOINT) && !step->is_argv;
    auto_json json_t *all = build_sandbox_arguments(settings, words, uses_shell);
    json_t *config = config_step_apply(json_object_get(settings, "config"), step, all, error);
    return json_object_set_new(settings, "config", config) == 0;
}

static bool apply_setting(StepRun *run, GError **error)
{
    const Step *step = run->step;
    json_t *settings = run->state->settings;
    json_t *env = json_object_get(settings, "env");
    step_announce(run, "");
    if (step->kind == STEP_ARG)
        return step_declare(run->builder, step, run->state->arguments, env, error);
    auto_json json_t *words = step_expand_all(run, run->step->words, step->syntax, error);
    if (!words)
        return false;
    if (step->kind == STEP_ENV)
        return set_env(settings, step->is_build_only, words, error);
    if (step->kind == STEP_WORKDIR)
        return set_workdir(run, word_at(words, 0), error);
    if (step->kind >= STEP_CMD)
        return set_config(run, words, error);
    if (step->kind == STEP_SHELL)
        json_object_set(settings, "shell", words);
    else if (step->kind == STEP_USER)
        json_object_set_new(settings, "user",
                            json_string(*word_at(words, 0) ? word_at(words, 0) : "root"));
    return true;
}

static bool step_apply(Builder *builder, size_t stage_index, const Step *step, StageState *state,
                       GError **error)
{
    auto_json json_t *variables =
        variables_of(state->arguments, json_object_get(state->settings, "env"));
    StepRun run = {builder, stage_index, step, state, variables, stage_find_disk};
    json_object_update(variables, json_object_get(state->settings, "build_env"));
    state->is_forced |= step->is_forced;
    if (step->kind == STEP_RUN)
        return run_step_apply(&run, error);
    return step->kind == STEP_COPY ? copy_step_apply(&run, error) : apply_setting(&run, error);
}

static char *expand_globals(const Builder *builder, const Stage *stage, const char *word,
                            GError **error)
{
    return word_expand(word, stage->syntax, builder->plan->escape, builder->globals, error);
}

static bool check_platform(const Builder *builder, const Stage *stage, GError **error)
{
    g_autofree char *platform =
        expand_globals(builder, stage, stage->platform ? stage->platform : "", error);
    return platform && image_platform_check(platform, error);
}

static StageState *open_stage(Builder *builder, size_t index, GError **error)
{
    const Stage *stage = builder->plan->stages->pdata[index];
    builder->place = stage->place;
    g_autofree char *origin = expand_globals(builder, stage, stage->origin, error);
    if (!origin || !check_platform(builder, stage, error))
        return NULL;
    int earlier =
        stage->origin_kind == ORIGIN_ANY ? plan_find_stage(builder->plan, origin, index) : -1;
    const StageState *parent = earlier >= 0 ? stage_result(builder, (size_t)earlier, error) : NULL;
    if (earlier >= 0 && !parent)
        return NULL;
    build_log_step(builder->log, "%s: FROM %.300s", stage->place, origin);
    return parent ? stage_state_copy(parent)
                  : origin_open(builder, stage->origin_kind, origin, stage->layers, error);
}

/* The ONBUILD instructions of what the stage starts from. The stage does not inherit them. */
static bool run_triggers(Builder *builder, size_t index, StageState *state, GError **error)
{
    auto_json json_t *before = json_incref(json_object_get(state->settings, "config"));
    ImageConfig config = image_config_decode(before);
    const json_t *triggers = g_steal_pointer(&config.on_build);
    json_object_set_new(state->settings, "config", codec_encode(&image_config_codec, &config));
    if (json_array_size(triggers) > PLAN_STEPS_MAX)
        return fail(error, ERROR_INVALID, "the image has over %d triggers", PLAN_STEPS_MAX);
    for (size_t i = 0; i < json_array_size(triggers); i++) {
        g_autoptr(Plan) plan = dockerfile_parse_trigger(word_at(triggers, i), error);
        if (!plan)
            return false;
        const Stage *stage = plan->stages->pdata[0];
        if (!builder_check(builder, error) ||
            !step_apply(builder, index, stage->steps->pdata[0], state, error))
            return fail_prefix(error, "ONBUILD");
    }
    return true;
}

static const StageState *stage_result(Builder *builder, size_t index, GError **error)
{
    if (builder->stages[index])
        return builder->stages[index];
    const Stage *stage = builder->plan->stages->pdata[index];
    g_autoptr(StageState) state = open_stage(builder, index, error);
    if (!state)
        return NULL;
    /* Docker runs them at a FROM, even if no step follows. */
    bool builds_on_it = stage->origin_kind == ORIGIN_ANY || stage->steps->len > 0;
    builder->place = stage->place;
    if (builds_on_it && !run_triggers(builder, index, state, error))
        return NULL;
    for (size_t i = 0; i < stage->steps->len; i++) {
        const Step *step = stage->steps->pdata[i];
        builder->place = step->place;
        if (!builder_check(builder, error) || !step_apply(builder, index, step, state, error))
            return NULL;
    }
    builder->stages[index] = g_steal_pointer(&state);
    return builder->stages[index];
}

static json_t *stage_find_disk(Builder *builder, size_t index, const char *name, GError **error)
{
    const Plan *plan = builder->plan;
    gint64 number = plan_find_stage(plan, name, plan->stages->len);
    if (number < 0 && !g_ascii_string_to_signed(name, 10, 0, INT32_MAX, &number, NULL)) {
        g_autoptr(StageState) other = origin_open(builder, ORIGIN_ANY, name, NULL, error);
        return other ? json_incref(other->disk) : NULL;
    }
    if ((size_t)number >= index) {
        error_set(error, ERROR_INVALID, "`%s` is not an earlier stage", name);
        return NULL;
    }
    const char *place = builder->place;
    const StageState *result = stage_result(builder, (size_t)number, error);
    if (!result)
        return NULL;
    builder->place = place;
    return json_incref(result->disk);
}

const StageState *stages_build(Builder *builder, GError **error)
{
    builder->globals = json_pack("{ss, ss, ss, ss, ss, ss}", "TARGETPLATFORM", "linux/amd64",
                                 "TARGETOS", "linux", "TARGETARCH", "amd64", "BUILDPLATFORM",
                                 "linux/amd64", "BUILDOS", "linux", "BUILDARCH", "amd64");
    for (size_t i = 0; i < builder->plan->preamble->len; i++) {
        const Step *step = builder->plan->preamble->pdata[i];
        builder->place = step->place;
        if (!step_declare(builder, step, builder->globals, NULL, error))
            return NULL;
    }
    return stage_result(builder, builder->plan->stages->len - 1, error);
}
