#include "unit.h"

#include "model/template/dockerignore.h"

#include <string.h>

static IgnoreRules *parse(const char *text)
{
    return ignore_rules_parse(text, strlen(text), NULL);
}

UNIT_TEST(patterns_match_as_in_docker)
{
    static const char *const cases[][3] = {
        /* the file, a path that it leaves out, and one that it keeps */
        {"*.log", "a.log", "sub/a.log"},
        {"**/*.log", "a.log", "a.logs"},
        {"**/*.log", "x/y/a.log/inside", "x/log"},
        {"**.pem", "x/key.pem", "x/key.pem.txt"},
        {"*/temp?", "x/temp1", "x/y/temp1"},
        {"/build/", "build/out", "builder"},
        {"./a/../b", "b", "a"},
        {"a/**", "a/b/c", "a"},
        {"a/**/z", "a/z", "az"},
        {"[a-c].+", "b.+", "b.."},
        {"\\*", "*", "a"},
        {"*.md\n!README*.md\nREADME-secret.md", "README-secret.md", "README.md"},
        {"*\n! src", "other", "src/main.c"},
        {"\xef\xbb\xbf.env\r\n\r\n#comment\r\n", ".env", "#comment"},
        {"  caf?  ", "caf\xe9", "caf"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(IgnoreRules) rules = parse(cases[i][0]);
        assert_true(ignore_rules_exclude(rules, cases[i][1]));
        assert_false(ignore_rules_exclude(rules, cases[i][2]));
    }
}

UNIT_TEST(many_stars_still_give_the_right_answer)
{
    g_autoptr(IgnoreRules) rules = parse("*a*a*a*a*a*a*a*a*ab*");
    g_autofree char *run = g_strnfill(100, 'a');
    g_autofree char *fitting = g_strconcat("aaaaaaaaab", run, NULL);
    g_autofree char *other = g_strconcat("b", run, NULL);
    assert_true(ignore_rules_exclude(rules, fitting));
    assert_false(ignore_rules_exclude(rules, other));
}

UNIT_TEST(only_an_exception_leads_into_an_excluded_folder)
{
    g_autoptr(IgnoreRules) rules = parse("*\n!src/*/keep");
    assert_true(ignore_rules_reach_into(rules, "src"));
    assert_true(ignore_rules_reach_into(rules, "src/deep"));
    assert_false(ignore_rules_reach_into(rules, "node_modules"));
}

UNIT_TEST(a_bad_pattern_is_refused)
{
    assert_null(parse("fine\n[open"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(patterns_match_as_in_docker),
        cmocka_unit_test(many_stars_still_give_the_right_answer),
        cmocka_unit_test(only_an_exception_leads_into_an_excluded_folder),
        cmocka_unit_test(a_bad_pattern_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
