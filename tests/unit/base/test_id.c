#include "unit.h"

#include "base/id.h"

#include <glib.h>

UNIT_TEST(ids_are_version_7_and_sort_by_age)
{
    g_autofree char *previous = id_new("sbx_");
    for (int i = 0; i < 10000; i++) {
        char *id = id_new("sbx_");
        assert_true(id_is_valid(id, "sbx_"));
        assert_int_equal(id[18], '7');
        assert_true(strcmp(previous, id) < 0);
        g_free(previous);
        previous = id;
    }
}

UNIT_TEST(malformed_ids_are_refused)
{
    assert_false(id_is_valid(NULL, "sbx_"));
    assert_false(id_is_valid("op_01890a5d-ac96-774b-bcce-b302099a8057", "sbx_"));
    assert_false(id_is_valid("sbx_01890A5D-ac96-774b-bcce-b302099a8057", "sbx_"));
    assert_false(id_is_valid("sbx_01890a5d-ac96-774b-bcce-b302099a8057/..", "sbx_"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ids_are_version_7_and_sort_by_age),
        cmocka_unit_test(malformed_ids_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
