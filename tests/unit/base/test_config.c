#include "unit.h"

#include "base/config.h"

static bool flag;
static int64_t number;
static const char *text;
static char **list;
static const Setting table[] = {
    {"a-flag", SETTING_BOOL, &flag, ""},
    {"a-number", SETTING_INT, &number, "", 1, 9},
    {"a-text", SETTING_STRING, &text, ""},
    {"a-list", SETTING_LIST, &list, ""},
    {0},
};
static const Setting *const tables[] = {table, NULL};

UNIT_TEST(a_file_saved_on_windows_reads_like_a_clean_one)
{
    const char *file = "\xef\xbb\xbf"
                       "A_Flag = Yes\r\n\r\n# note\r\na-number=7 \r\na-list = x, y\r\na-list = z";
    assert_true(config_apply_text(tables, "space.conf", file, strlen(file), false, NULL));
    assert_true(flag);
    assert_int_equal(number, 7);
    g_autofree char *joined = g_strjoinv("|", list);
    assert_string_equal(joined, "x|y|z");
}

UNIT_TEST(a_mistake_names_its_line)
{
    static const char *const cases[][2] = {
        {"\na-numbr = 1", "line 2: unknown key `a-numbr`"},
        {"a-number = 10", "line 1: a-number must be a whole number from 1 to 9, not `10`"},
        {"a-text = x\na-text = y", "line 2: a-text is set twice"},
        {"a-flag", "line 1: expected `key = value`"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GError) error = NULL;
        assert_false(config_apply_text(tables, "space.conf", cases[i][0], strlen(cases[i][0]),
                                       false, &error));
        assert_string_equal(error->message, cases[i][1]);
    }
}

UNIT_TEST(a_flag_beats_a_variable)
{
    g_setenv("SPACE_CONFIG", "/dev/null", TRUE);
    g_setenv("SPACE_A_NUMBER", "3", TRUE);
    g_setenv("SPACE_A_TEXT", "variable", TRUE);
    char *argv[] = {"serve", "--a-text", "flag", "--a-flag=false", NULL};
    assert_true(config_load(tables, "", argv, NULL));
    assert_int_equal(number, 3);
    assert_string_equal(text, "flag");
    assert_false(flag);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_file_saved_on_windows_reads_like_a_clean_one),
        cmocka_unit_test(a_mistake_names_its_line),
        cmocka_unit_test(a_flag_beats_a_variable),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
