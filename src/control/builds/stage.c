#include "control/builds/builder.h"
#include "model/template/words.h"

static char *expand(const Builder *builder, const Stage *stage, const char *word, GError **error)
{
    return word_expand(word, stage->syntax, builder->plan->escape, builder->globals, error);
}

static bool check_platform(const Builder *builder, const Stage *stage, GError **error)
{
    static const char *const ours[] = {"", "linux", "amd64", "linux/amd64", "linux/x86_64", NULL};
    g_autofree char *platform =
        expand(builder, stage, stage->platform ? stage->platform : "", error);
    return platform &&
           (g_strv_contains(ours, platform) ||
            fail(error, ERROR_INVALID, "only linux/amd64 can run, not %.40s", platform));
}

static Workpiece *open_stage(Builder *builder, size_t index, GError **error)
{
    const Stage *stage = builder->plan->stages->pdata[index];
    builder->place = stage->place;
    g_autofree char *origin = expand(builder, stage, stage->origin, error);
    if (!origin || !check_platform(builder, stage, error))
        return NULL;
    int earlier =
        stage->origin_kind == ORIGIN_ANY ? plan_find_stage(builder->plan, origin, index) : -1;
    const Workpiece *parent = earlier >= 0 ? stage_result(builder, (size_t)earlier, error) : NULL;
    if (earlier >= 0 && !parent)
        return NULL;
    build_log_step(builder->log, "%s: FROM %.300s", stage->place, origin);
    return parent ? workpiece_copy(parent)
                  : origin_open(builder, stage->origin_kind, origin, stage->layers, error);
}

const Workpiece *stage_result(Builder *builder, size_t index, GError **error)
{
    if (builder->stages[index])
        return builder->stages[index];
    const Stage *stage = builder->plan->stages->pdata[index];
    g_autoptr(Workpiece) workpiece = open_stage(builder, index, error);
    if (!workpiece)
        return NULL;
    /* Docker runs them at a FROM, even if no step follows. */
    bool builds_on_it = stage->origin_kind == ORIGIN_ANY || stage->steps->len > 0;
    if (builds_on_it && json_get_bool(workpiece->settings, "has_triggers")) {
        error_set(error, ERROR_INVALID, "the image has ONBUILD triggers, which are not supported");
        return NULL;
    }
    for (size_t i = 0; i < stage->steps->len; i++) {
        const Step *step = stage->steps->pdata[i];
        builder->place = step->place;
        if (!builder_check(builder, error) || !step_apply(builder, index, step, workpiece, error))
            return NULL;
    }
    builder->stages[index] = g_steal_pointer(&workpiece);
    return builder->stages[index];
}

json_t *stage_find_disk(Builder *builder, size_t index, const char *name, GError **error)
{
    const Plan *plan = builder->plan;
    gint64 number = plan_find_stage(plan, name, plan->stages->len);
    if (number < 0 && !g_ascii_string_to_signed(name, 10, 0, INT32_MAX, &number, NULL)) {
        g_autoptr(Workpiece) other = origin_open(builder, ORIGIN_ANY, name, NULL, error);
        return other ? json_incref(other->disk) : NULL;
    }
    if ((size_t)number >= index) {
        error_set(error, ERROR_INVALID, "`%s` is not an earlier stage", name);
        return NULL;
    }
    const char *place = builder->place;
    const Workpiece *result = stage_result(builder, (size_t)number, error);
    if (!result)
        return NULL;
    builder->place = place;
    return json_incref(result->disk);
}
