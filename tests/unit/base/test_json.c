#include "unit.h"

#include "base/json.h"

#include <string.h>

static void append_times(GString *text, const char *part, int count)
{
    while (count-- > 0)
        g_string_append(text, part);
}

/* Parses `start`, `count` times `opening`, a 0, as many times `closing`, and a bracket. */
static bool is_accepted(const char *start, const char *opening, const char *closing, int count)
{
    g_autoptr(GString) text = g_string_new(start);
    append_times(text, opening, count);
    g_string_append_c(text, '0');
    append_times(text, closing, count);
    g_string_append_c(text, ']');
    auto_json json_t *unbounded = json_parse(text->str, text->len, NULL);
    assert_non_null(unbounded);
    auto_json json_t *value = json_parse_untrusted(text->str, text->len, NULL);
    return value != NULL;
}

UNIT_TEST(values_and_depth_have_limits)
{
    assert_true(is_accepted("[", "0,", "", JSON_VALUES_MAX - 1));
    assert_false(is_accepted("[", "0,", "", JSON_VALUES_MAX));
    assert_true(is_accepted("[", "{\"a\":", "}", JSON_DEPTH_MAX - 1));
    assert_false(is_accepted("[", "{\"a\":", "}", JSON_DEPTH_MAX));
}

UNIT_TEST(strings_neither_count_nor_hide_what_follows)
{
    assert_true(is_accepted("[", "\"[{,\\\"[\",", "", JSON_VALUES_MAX - 1));
    assert_false(is_accepted("[\"\\\\\",", "[", "]", JSON_DEPTH_MAX));
    assert_false(is_accepted("[\"\\\"]]\",\"\",", "[", "]", JSON_DEPTH_MAX));
}

UNIT_TEST(a_cut_document_is_refused)
{
    const char *whole = "{\"a\\\\\":[\"\\\"\"]}";
    assert_null(json_parse_untrusted(NULL, 0, NULL));
    for (size_t size = 1; size < strlen(whole); size++) {
        g_autofree char *part = g_memdup2(whole, size);
        assert_null(json_parse_untrusted(part, size, NULL));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(values_and_depth_have_limits),
        cmocka_unit_test(strings_neither_count_nor_hide_what_follows),
        cmocka_unit_test(a_cut_document_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
