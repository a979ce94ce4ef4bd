#include "unit.h"

#include "control/seal/seal.h"
#include "scratch.h"

#include <string.h>

#define HALF "00112233445566778899aabbccddeeff"
#define OLD_KEY "v1:" HALF HALF
#define NEW_KEY "v1:" HALF "ffffffffffffffffffffffffffffffff"

static bool load(const char *folder, const char *text, GError **error)
{
    g_autofree char *path = path_join(folder, "keys");
    assert_true(file_write(path, text, strlen(text), 0600, NULL));
    return seal_load_keys(path, error);
}

static char *seal_secret(void)
{
    auto_json json_t *value = json_pack("{s:s}", "TOKEN", "hunter2");
    return seal_json(value, "owner", NULL);
}

static bool opens(const char *sealed, const char *owner)
{
    auto_json json_t *value = unseal_json(sealed, owner, NULL);
    return g_strcmp0(json_get_string(value, "TOKEN"), "hunter2") == 0;
}

UNIT_TEST(a_value_opens_only_whole_and_for_its_owner)
{
    assert_true(load(*state, OLD_KEY, NULL));
    g_autofree char *sealed = seal_secret();
    g_autofree char *again = seal_secret();
    assert_string_not_equal(sealed, again);
    assert_true(opens(sealed, "owner"));
    assert_false(opens(sealed, "other"));
    char *byte = &sealed[strlen(sealed) / 2];
    *byte = *byte == 'A' ? 'B' : 'A';
    assert_false(opens(sealed, "owner"));
    *byte = '\0';
    assert_false(opens(sealed, "owner"));
    assert_false(opens("", "owner"));
}

UNIT_TEST(the_first_key_seals_and_all_unseal)
{
    assert_true(load(*state, OLD_KEY, NULL));
    assert_true(seal_start("unused", NULL));
    g_autofree char *old = seal_secret();
    assert_true(load(*state, NEW_KEY "\n" OLD_KEY "\n", NULL));
    g_autofree char *new = seal_secret();
    assert_true(opens(old, "owner"));

    assert_true(load(*state, NEW_KEY, NULL));
    assert_true(opens(new, "owner"));
    assert_false(opens(old, "owner"));
    g_autoptr(GError) error = NULL;
    assert_false(seal_start("unused", &error));
    assert_true(error_is(error, ERROR_PRECONDITION));
}

UNIT_TEST(a_key_file_may_be_saved_in_any_way)
{
    assert_true(load(*state, OLD_KEY, NULL));
    g_autofree char *sealed = seal_secret();
    g_autofree char *shouted = g_ascii_strup(OLD_KEY, -1);
    g_autofree char *untidy = g_strdup_printf("\ufeff\r\n  %s \r\n\r\n", shouted);
    assert_true(load(*state, untidy, NULL));
    assert_true(opens(sealed, "owner"));

    g_autoptr(GError) error = NULL;
    assert_false(load(*state, OLD_KEY "\nv1:abc\n", &error));
    assert_non_null(strstr(error->message, "line 2"));
    assert_false(load(*state, "\n", NULL));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_value_opens_only_whole_and_for_its_owner),
        cmocka_unit_test(the_first_key_seals_and_all_unseal),
        cmocka_unit_test(a_key_file_may_be_saved_in_any_way),
    };
    return cmocka_run_group_tests(tests, scratch_open, scratch_remove);
}
