#include "unit.h"

#include "model/host_kind.h"

#define ICE_LAKE "kvm GenuineIntel 606a6"
#define SKYLAKE "kvm GenuineIntel 50654"
#define USUAL " linux=6.8 xsave=2e7"

static const struct {
    const char *origin, *host;
    const char *refusal; /* NULL if it fits */
} cases[] = {
    {ICE_LAKE USUAL, ICE_LAKE USUAL},
    {ICE_LAKE USUAL, SKYLAKE USUAL, "saved on CPU GenuineIntel 606a6"},
    {ICE_LAKE USUAL, "tcg GenuineIntel 606a6" USUAL, "needs KVM"},
    {ICE_LAKE USUAL, ICE_LAKE " linux=6.12 xsave=2e7"},
    {ICE_LAKE USUAL, ICE_LAKE " linux=7.0 xsave=2e7 later=word"},
    {ICE_LAKE USUAL, ICE_LAKE " linux=5.15 xsave=2e7", "under Linux 6.8"},
    {ICE_LAKE USUAL, ICE_LAKE " linux=6.8 xsave=207", "register sets"},
    {ICE_LAKE " linux=6.8 xsave=207", ICE_LAKE USUAL},
    {"tcg A 1" USUAL, "tcg A 1 linux=5.15 xsave=7"},
    /* Version 0.1 */
    {ICE_LAKE, ICE_LAKE},
    {ICE_LAKE, ICE_LAKE USUAL " template=a"},
    {ICE_LAKE, SKYLAKE USUAL, "saved on CPU"},
    {ICE_LAKE USUAL, ICE_LAKE, "later version"},
    /* Templates */
    {ICE_LAKE USUAL " template=a,b=on", SKYLAKE " linux=6.8 xsave=7 template=a,b=on"},
    {ICE_LAKE USUAL " template=a", ICE_LAKE USUAL},
    {ICE_LAKE USUAL " template=a", SKYLAKE USUAL " template=b", "CPU template a"},
    {ICE_LAKE USUAL " template=a", SKYLAKE USUAL, "CPU template a"},
    {ICE_LAKE USUAL, SKYLAKE USUAL " template=a", "saved on CPU"},
    {ICE_LAKE USUAL " template=a", "kvm AuthenticAMD a00f11" USUAL " template=a", "saved on CPU"},
    {ICE_LAKE USUAL " template=a", SKYLAKE " linux=6.1 xsave=2e7 template=a", "under Linux"},
    {ICE_LAKE, "", "saved on CPU"},
};

UNIT_TEST(memory_goes_only_where_it_can_be_restored)
{
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        HostKind origin = host_kind_parse(cases[i].origin);
        HostKind host = host_kind_parse(cases[i].host);
        g_autoptr(GError) error = NULL;
        assert_int_equal(host_kind_check(&origin, &host, &error), !cases[i].refusal);
        assert_int_equal(host_kind_fits(cases[i].origin, cases[i].host), !cases[i].refusal);
        assert_true(!error || (cases[i].refusal && strstr(error->message, cases[i].refusal)));
        g_autofree char *text = host_kind_format(&origin);
        assert_string_equal(text, cases[i].origin);
    }
    assert_false(host_kind_fits(ICE_LAKE, NULL));
}

UNIT_TEST(version_0_1_finds_the_text_that_it_knows)
{
    auto_json json_t *report = json_pack("{s:s}", "machine", ICE_LAKE);
    assert_string_equal(host_kind_get(report), ICE_LAKE);
    host_kind_put(report, SKYLAKE USUAL " template=a");
    assert_string_equal(json_get_string(report, "machine"), SKYLAKE);
    assert_string_equal(host_kind_get(report), SKYLAKE USUAL " template=a");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(memory_goes_only_where_it_can_be_restored),
        cmocka_unit_test(version_0_1_finds_the_text_that_it_knows),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
