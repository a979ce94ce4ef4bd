#include "model/idle_policy.h"

#include "base/clock.h"
#include "model/duration.h"

static const struct {
    const char *name, *kind, *source;
} condition_sets[] = {
    [IDLE_CLOCK_ACCESS] = {"access_idle", "inactivity", "access"},
    [IDLE_CLOCK_COMMAND] = {"command_idle", "inactivity", "command"},
    [IDLE_CLOCK_GUEST] = {"guest_activity", "guest_activity", NULL},
};

static const char *const action_names[] = {
    [STATE_NONE] = "none",    [STATE_PAUSED] = "pause",   [STATE_SUSPENDED] = "suspend",
    [STATE_STOPPED] = "stop", [STATE_DELETED] = "delete",
};

const char *idle_action_name(SandboxState target)
{
    return action_names[target];
}

IdlePolicy idle_policy_simple(int64_t timeout, SandboxState target)
{
    return (IdlePolicy){.wakes_on_access = target == STATE_SUSPENDED,
                        .stage_count = 1,
                        .stages = {{IDLE_CLOCK_ACCESS, timeout, target}}};
}

IdlePolicy idle_policy_default(void)
{
    IdlePolicy policy = idle_policy_simple(HOURS(6), STATE_SUSPENDED);
    policy.wakes_on_access = false;
    return policy;
}

bool idle_policy_is_simple(const IdlePolicy *policy)
{
    const IdleStage *stage = policy->stages;
    return policy->stage_count == 1 && stage->clock == IDLE_CLOCK_ACCESS &&
           (stage->target == STATE_SUSPENDED || stage->target == STATE_DELETED);
}

static bool parse_wake(const json_t *json, IdlePolicy *policy, GError **error)
{
    json_t *wake = NULL;
    json_t *triggers = NULL;
    if (!json_read_object(json, "wake", JSON_OPTIONAL, &wake, error) ||
        !json_read_array(wake, "on", JSON_OPTIONAL, &triggers, error))
        return false;
    for (size_t i = 0; i < json_array_size(triggers); i++) {
        const char *trigger = json_string_value(json_array_get(triggers, i));
        if (g_strcmp0(trigger, "access") == 0)
            policy->wakes_on_access = true;
        else if (g_strcmp0(trigger, "command") == 0)
            policy->wakes_on_command = true;
        else
            return fail(error, ERROR_SHAPE, "`wake.on` may hold only `access` and `command`");
    }
    return true;
}

static bool find_clock(const char *name, IdleClock *ret, GError **error)
{
    for (IdleClock clock = 0; clock < IDLE_CLOCK_COUNT; clock++) {
        if (g_str_equal(condition_sets[clock].name, name)) {
            *ret = clock;
            return true;
        }
    }
    return fail(error, ERROR_INVALID,
                "a condition set must be access_idle, command_idle or guest_activity");
}

static bool parse_condition_set(const char *name, const json_t *set, IdlePolicy *policy,
                                GError **error)
{
    IdleClock clock = 0;
    if (!find_clock(name, &clock, error))
        return false;
    const char *kind = condition_sets[clock].kind;
    const char *source = condition_sets[clock].source;
    if (g_strcmp0(json_get_string(set, "kind"), kind) != 0)
        return fail(error, ERROR_INVALID, "the `kind` of %s must be `%s`", name, kind);
    const char *foreign = source ? "max_guest_idle_extension" : "activity_source";
    if (json_object_get(set, foreign) && !json_is_null(json_object_get(set, foreign)))
        return fail(error, ERROR_INVALID, "%s takes no `%s`", name, foreign);
    if (!source)
        return duration_read(set, "max_guest_idle_extension", JSON_OPTIONAL,
                             &policy->max_guest_extension, error);
    return g_strcmp0(json_get_string(set, "activity_source"), source) == 0 ||
           fail(error, ERROR_INVALID, "the `activity_source` of %s must be `%s`", name, source);
}

static bool parse_stage(const json_t *json, const json_t *sets, IdleStage *stage, GError **error)
{
    const char *set = NULL;
    const char *action = NULL;
    if (!json_read_string(json, "condition_set", JSON_REQUIRED, &set, error) ||
        !json_read_string(json, "action", JSON_REQUIRED, &action, error) ||
        !duration_read(json, "at", JSON_REQUIRED, &stage->after, error) ||
        !find_clock(set, &stage->clock, error))
        return false;
    if (!json_object_get(sets, set))
        return fail(error, ERROR_INVALID, "%s is not declared in `condition_sets`", set);
    for (size_t i = 0; i < G_N_ELEMENTS(action_names); i++) {
        if (g_strcmp0(action_names[i], action) == 0) {
            stage->target = (SandboxState)i;
            return true;
        }
    }
    return fail(error, ERROR_SHAPE, "`action` must be none, pause, suspend, stop or delete");
}

static bool parse_stages(const json_t *json, const json_t *sets, IdlePolicy *policy, GError **error)
{
    json_t *stages = NULL;
    if (!json_read_array(json, "stages", JSON_OPTIONAL, &stages, error))
        return false;
    policy->stage_count = json_array_size(stages);
    if (policy->stage_count > IDLE_STAGES_MAX)
        return fail(error, ERROR_INVALID, "there are over %d stages", IDLE_STAGES_MAX);
    IdleStage last[IDLE_CLOCK_COUNT] = {0};
    for (size_t i = 0; i < policy->stage_count; i++) {
        IdleStage *stage = &policy->stages[i];
        if (!parse_stage(json_array_get(stages, i), sets, stage, error))
            return fail_prefix(error, "stage %zu", i + 1);
        if (stage->after <= last[stage->clock].after || stage->target < last[stage->clock].target)
            return fail(error, ERROR_INVALID,
                        "stage %zu: within a condition set, `at` must rise and `action` must not "
                        "get milder",
                        i + 1);
        last[stage->clock] = *stage;
    }
    return true;
}

bool idle_policy_parse(const json_t *json, IdlePolicy *ret, GError **error)
{
    IdlePolicy policy = {0};
    json_t *sets = NULL;
    if (!parse_wake(json, &policy, error) ||
        !json_read_object(json, "condition_sets", JSON_OPTIONAL, &sets, error))
        return false;
    const char *name = NULL;
    json_t *set = NULL;
    json_object_foreach (sets, name, set)
        if (!parse_condition_set(name, set, &policy, error))
            return false;
    if (!parse_stages(json, sets, &policy, error))
        return false;
    *ret = policy;
    return true;
}

static json_t *condition_set_to_json(const IdlePolicy *policy, IdleClock clock)
{
    g_autofree char *extension = clock == IDLE_CLOCK_GUEST && policy->max_guest_extension
                                     ? duration_format(policy->max_guest_extension)
                                     : NULL;
    return json_pack("{s:s, s:s*, s:s*}", "kind", condition_sets[clock].kind, "activity_source",
                     condition_sets[clock].source, "max_guest_idle_extension", extension);
}

json_t *idle_policy_to_json(const IdlePolicy *policy)
{
    json_t *sets = json_object();
    json_t *stages = json_array();
    for (size_t i = 0; i < policy->stage_count; i++) {
        const IdleStage *stage = &policy->stages[i];
        const char *set = condition_sets[stage->clock].name;
        g_autofree char *after = duration_format(stage->after);
        json_object_set_new(sets, set, condition_set_to_json(policy, stage->clock));
        json_array_append_new(stages, json_pack("{s:s, s:s, s:s}", "condition_set", set, "at",
                                                after, "action", action_names[stage->target]));
    }
    return json_pack(
        "{s:{s:[s*, s*]}, s:o, s:o}", "wake", "on", policy->wakes_on_access ? "access" : NULL,
        policy->wakes_on_command ? "command" : NULL, "condition_sets", sets, "stages", stages);
}

IdleStep idle_policy_step(const IdlePolicy *policy, SandboxState state,
                          const int64_t since[IDLE_CLOCK_COUNT], int64_t now)
{
    IdleStep best = {INT64_MAX, STATE_NONE};
    for (size_t i = 0; i < policy->stage_count; i++) {
        const IdleStage *stage = &policy->stages[i];
        IdleStep step = {since[stage->clock] + stage->after, stage->target};
        bool are_both_due = step.time <= now && best.time <= now;
        if (step.target > state &&
            (are_both_due ? step.target > best.target : step.time < best.time))
            best = step;
    }
    return best;
}
