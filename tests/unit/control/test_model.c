#include "unit.h"

#include "base/clock.h"
#include "model/duration.h"
#include "model/idle_policy.h"
#include "model/template_reference.h"

#include <string.h>

UNIT_TEST(durations_have_one_number_and_one_unit)
{
    static const struct {
        const char *text;
        int64_t value;
    } good[] = {{"30s", SECONDS(30)}, {"1.5m", SECONDS(90)}, {"2d", HOURS(48)},
                {"0.000000001s", 1},  {"007h", HOURS(7)},    {"0.25s", MILLISECONDS(250)}};
    int64_t value = 0;
    for (size_t i = 0; i < G_N_ELEMENTS(good); i++) {
        assert_true(duration_parse(good[i].text, &value, NULL));
        assert_int_equal(value, good[i].value);
    }
    static const char *const bad[] = {"",    "s",    "5",     "0s",  "0.0m",
                                      "-1s", "+1s",  "1.s",   ".5s", "1ms",
                                      "1 s", "1e3s", "1h30m", "1S",  "1234567890s"};
    for (size_t i = 0; i < G_N_ELEMENTS(bad); i++)
        assert_false(duration_parse(bad[i], &value, NULL));
}

UNIT_TEST(every_duration_survives_formatting)
{
    static const char *const texts[] = {"100s", "0.25s", "6h", "20000.5d", "999999999.999999999d"};
    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++) {
        int64_t value = 0;
        int64_t again = 0;
        assert_true(duration_parse(texts[i], &value, NULL));
        assert_in_range(value, 1, DURATION_MAX);
        g_autofree char *text = duration_format(value);
        assert_true(duration_parse(text, &again, NULL));
        assert_int_equal(value, again);
    }
}

UNIT_TEST(references_name_a_tag_or_a_digest)
{
    TemplateReference reference;
    assert_true(template_reference_parse("py-3.12", &reference, NULL));
    assert_string_equal(reference.name, "py-3.12");
    assert_string_equal(reference.tag, "latest");
    assert_true(template_reference_parse("py:_v1.0", &reference, NULL));
    assert_string_equal(reference.tag, "_v1.0");
    assert_true(template_reference_parse("py@sha256:0123456789ab", &reference, NULL));
    assert_string_equal(reference.tag, "");
    assert_string_equal(reference.digest, "sha256:0123456789ab");

    static const char *const bad[] = {"",
                                      "..",
                                      "a/b",
                                      "a:",
                                      "a:-b",
                                      "a:b:c",
                                      "a@sha256:0123",
                                      "a@sha256:0123456789AB",
                                      "a@md5:0123456789ab"};
    for (size_t i = 0; i < G_N_ELEMENTS(bad); i++)
        assert_false(template_reference_parse(bad[i], &reference, NULL));
}

/* Takes JSON with ' for ". */
static bool parse_policy(const char *text, IdlePolicy *ret)
{
    g_autofree char *quoted = g_strdelimit(g_strdup(text), "'", '"');
    auto_json json_t *json = json_parse(quoted, strlen(quoted), NULL);
    assert_non_null(json);
    return idle_policy_parse(json, ret, NULL);
}

#define SETS                                                                                       \
    "'condition_sets': {'access_idle': {'kind': 'inactivity', 'activity_source': 'access'},"       \
    "'command_idle': {'kind': 'inactivity', 'activity_source': 'command'}}"
#define STAGE(set, at, action)                                                                     \
    "{'condition_set': '" set "', 'at': '" at "', 'action': '" action "'}"
#define POLICY(stages) "{" SETS ", 'stages': [" stages "]}"
#define PAUSE_AT_1M STAGE("access_idle", "1m", "pause")

UNIT_TEST(bad_idle_policies_are_refused)
{
    static const char *const bad[] = {
        "{'wake': {'on': ['never']}}",
        "{'condition_sets': {'mine': {}}}",
        "{'condition_sets': {'access_idle': {'kind': 'inactivity', 'activity_source': 'command'}}}",
        "{'stages': [" PAUSE_AT_1M "]}",
        POLICY("7"),
        POLICY(STAGE("access_idle", "1m", "explode")),
        POLICY(PAUSE_AT_1M "," STAGE("access_idle", "60s", "stop")),
        POLICY(PAUSE_AT_1M "," STAGE("access_idle", "2m", "none")),
    };
    IdlePolicy policy;
    for (size_t i = 0; i < G_N_ELEMENTS(bad); i++)
        assert_false(parse_policy(bad[i], &policy));
    assert_true(parse_policy("{}", &policy));
    assert_int_equal(policy.stage_count, 0);
}

UNIT_TEST(the_next_step_goes_beyond_the_state)
{
    IdlePolicy parsed;
    assert_true(parse_policy(
        POLICY(PAUSE_AT_1M
               "," STAGE("command_idle", "5m", "suspend") "," STAGE("access_idle", "1h", "delete")),
        &parsed));
    IdlePolicy policy;
    auto_json json_t *stored = idle_policy_to_json(&parsed);
    assert_true(idle_policy_parse(stored, &policy, NULL));

    const int64_t since[IDLE_CLOCK_COUNT] = {[IDLE_CLOCK_ACCESS] = MINUTES(2)};
    static const struct {
        SandboxState state;
        int64_t now;
        IdleStep step;
    } cases[] = {
        {STATE_RUNNING, MINUTES(2), {MINUTES(3), STATE_PAUSED}},
        {STATE_RUNNING, MINUTES(4), {MINUTES(3), STATE_PAUSED}},
        {STATE_RUNNING, MINUTES(6), {MINUTES(5), STATE_SUSPENDED}},
        {STATE_PAUSED, MINUTES(4), {MINUTES(5), STATE_SUSPENDED}},
        {STATE_STOPPED, MINUTES(6), {MINUTES(62), STATE_DELETED}},
        {STATE_CREATING, HOURS(9), {INT64_MAX, STATE_NONE}},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        IdleStep step = idle_policy_step(&policy, cases[i].state, since, cases[i].now);
        assert_int_equal(step.time, cases[i].step.time);
        assert_int_equal(step.target, cases[i].step.target);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(durations_have_one_number_and_one_unit),
        cmocka_unit_test(every_duration_survives_formatting),
        cmocka_unit_test(references_name_a_tag_or_a_digest),
        cmocka_unit_test(bad_idle_policies_are_refused),
        cmocka_unit_test(the_next_step_goes_beyond_the_state),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
