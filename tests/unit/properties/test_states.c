/* Random lives of a sandbox against a model of docs/concepts.md. */
#include "unit.h"

#include "base/clock.h"
#include "model/idle_policy.h"

#define SEED 20270101
#define LIVES 2000
#define STEPS_MAX 30
#define STAGES_MAX 6
#define TIME_MAX 20

/* A verb leaves a sandbox in any other state as it is. Names, so that they are checked too. */
static const struct {
    const char *verbs, *from, *shown, *to;
} moves[] = {
    {"pause", "running", "pausing", "paused"},
    {"suspend", "running paused", "suspending", "suspended"},
    {"wake resume restore start", "paused", "resuming", "running"},
    {"wake resume restore start", "suspended", "restoring", "running"},
    {"start", "stopped", "starting", "running"},
    {"stop kill", "running paused suspended", "stopping", "stopped"},
    {"rollback", "running paused suspended stopped", "restoring", "running"},
    {"delete", "running paused suspended stopped failed", "deleting", "deleted"},
};

static bool lists(const char *list, const char *word)
{
    g_auto(GStrv) words = g_strsplit(list, " ", -1);
    return g_strv_contains((const char *const *)words, word);
}

static SandboxState step_and_compare(SandboxState settled, Verb verb)
{
    const char *shown = state_name(settled), *next = shown;
    for (size_t i = 0; i < G_N_ELEMENTS(moves); i++)
        if (lists(moves[i].verbs, verb_name(verb)) && lists(moves[i].from, state_name(settled))) {
            shown = moves[i].shown;
            next = moves[i].to;
        }
    SandboxState during = state_during(verb_from_name(verb_name(verb)), settled);
    assert_string_equal(state_name(during), shown);
    assert_int_equal(state_destination(during), state_from_name(next));
    assert_int_equal(state_has_vmm(state_from_name(next)), lists("running paused", next));
    return state_destination(during);
}

UNIT_TEST(every_life_follows_the_table)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(SEED);
    int tries[STATE_DELETED + 1][VERB_FORK + 1] = {0};
    for (int life = 0; life < LIVES / 10; life++) {
        SandboxState settled = state_destination(STATE_CREATING);
        for (int i = 0; i < STEPS_MAX; i++) {
            if (settled != STATE_DELETED && g_rand_int_range(random, 0, 20) == 0)
                settled = STATE_FAILED;
            Verb verb = (Verb)g_rand_int_range(random, VERB_CREATE, VERB_FORK + 1);
            tries[settled][verb]++;
            settled = step_and_compare(settled, verb);
        }
    }
    for (SandboxState settled = STATE_RUNNING; settled <= STATE_DELETED; settled++)
        for (Verb verb = VERB_CREATE; verb <= VERB_FORK; verb++)
            assert_int_not_equal(tries[settled][verb], 0);
}

/* Through its stored form, so that it is one that a client could have set. */
static IdlePolicy random_policy(GRand *random)
{
    static const SandboxState targets[] = {STATE_NONE, STATE_PAUSED, STATE_SUSPENDED, STATE_STOPPED,
                                           STATE_DELETED};
    for (;;) {
        IdlePolicy policy = {.stage_count = (size_t)g_rand_int_range(random, 0, STAGES_MAX + 1)};
        int64_t last[IDLE_CLOCK_COUNT] = {0};
        for (size_t i = 0; i < policy.stage_count; i++) {
            IdleClock clock = (IdleClock)g_rand_int_range(random, 0, IDLE_CLOCK_COUNT);
            last[clock] += SECONDS(g_rand_int_range(random, 1, 4));
            policy.stages[i] = (IdleStage){
                clock, last[clock], targets[g_rand_int_range(random, 0, G_N_ELEMENTS(targets))]};
        }
        auto_json json_t *json = idle_policy_to_json(&policy);
        if (idle_policy_parse(json, &policy, NULL))
            return policy;
    }
}

/* The least alive of where it is and where the stages that are due would have it. */
static SandboxState state_due(const IdlePolicy *policy, SandboxState settled, const int64_t *since,
                              int64_t now)
{
    for (size_t i = 0; i < policy->stage_count; i++) {
        const IdleStage *stage = &policy->stages[i];
        if (now - since[stage->clock] >= stage->after)
            settled = MAX(settled, stage->target);
    }
    return settled;
}

/* One step takes it all the way; else the step names the very second at which something is due. */
static SandboxState idle_and_compare(const IdlePolicy *policy, SandboxState settled,
                                     const int64_t *since, int64_t now)
{
    IdleStep step = idle_policy_step(policy, settled, since, now);
    SandboxState due = state_due(policy, settled, since, now);
    if (due != settled) {
        assert_true(step.time <= now);
        assert_int_equal(step.target, due);
    } else if (step.target == STATE_NONE) {
        assert_int_equal(state_due(policy, settled, since, HOURS(1)), settled);
    } else {
        assert_int_equal(state_due(policy, settled, since, step.time - 1), settled);
        assert_in_range(step.target, settled + 1, state_due(policy, settled, since, step.time));
    }
    return due;
}

UNIT_TEST(an_idle_policy_acts_neither_early_nor_late)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(SEED);
    int actions = 0;
    for (int life = 0; life < LIVES; life++) {
        IdlePolicy policy = random_policy(random);
        SandboxState settled = STATE_RUNNING;
        int64_t since[IDLE_CLOCK_COUNT] = {0};
        for (int64_t now = 0; now < SECONDS(TIME_MAX);
             now += SECONDS(g_rand_int_range(random, 0, 4))) {
            if (settled != STATE_DELETED && g_rand_int_range(random, 0, 3) == 0) {
                since[g_rand_int_range(random, 0, IDLE_CLOCK_COUNT)] = now;
                settled = STATE_RUNNING;
            }
            SandboxState next = idle_and_compare(&policy, settled, since, now);
            actions += next != settled;
            settled = next;
        }
    }
    assert_true(actions > LIVES / 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_life_follows_the_table),
        cmocka_unit_test(an_idle_policy_acts_neither_early_nor_late),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
