#include "unit.h"

#include "base/file.h"
#include "worker/runtime/cpu_template.h"

#define SETS_VMX                                                                                   \
    "{\"leaf\": \"0x1\", \"subleaf\": \"0x0\", \"flags\": 0,"                                      \
    " \"modifiers\": [{\"register\": \"ecx\", \"bitmap\": \"0b1xxxxx\"}]}"

static char *folder;

static bool load_text(const char *text, CpuTemplate *ret)
{
    g_autofree char *path = path_join(folder, "template.json");
    assert_true(file_write(path, text, strlen(text), 0600, NULL));
    return cpu_template_load(path, ret, NULL);
}

/* What Firecracker makes of a register in which the host has every feature. */
static uint32_t apply(const json_t *config, const char *leaf, const char *name)
{
    uint32_t value = UINT32_MAX;
    size_t index = 0;
    json_t *change = NULL;
    json_array_foreach (json_object_get(config, "cpuid_modifiers"), index, change) {
        const json_t *modifier = json_array_get(json_object_get(change, "modifiers"), 0);
        if (!g_str_equal(json_get_string(change, "leaf"), leaf) ||
            !g_str_equal(json_get_string(change, "subleaf"), "0x0") ||
            !g_str_equal(json_get_string(modifier, "register"), name))
            continue;
        assert_int_equal(json_get_int(change, "flags"), g_str_equal(leaf, "0x7"));
        const char *bitmap = json_get_string(modifier, "bitmap") + strlen("0b");
        for (size_t size = strlen(bitmap), bit = 0; bit < size; bit++)
            if (bitmap[size - 1 - bit] != 'x')
                value = (value & ~(1U << bit)) | (uint32_t)(bitmap[size - 1 - bit] == '1') << bit;
    }
    return value;
}

UNIT_TEST(what_a_snapshot_cannot_carry_is_hidden_whatever_the_template)
{
    g_auto(CpuTemplate) own = {0};
    assert_true(load_text("{\"cpuid_modifiers\": [" SETS_VMX "]}", &own));
    const CpuTemplate *templates[] = {&(CpuTemplate){0}, &own};
    for (size_t i = 0; i < G_N_ELEMENTS(templates); i++) {
        auto_json json_t *config = cpu_template_for_firecracker(templates[i]);
        assert_int_equal(~apply(config, "0x1", "ecx"), 0x20);
        assert_int_equal(~apply(config, "0x80000001", "ecx"), 0x800004);
        assert_int_equal(~apply(config, "0x7", "ecx"), 0x80);
        assert_int_equal(~apply(config, "0x7", "edx"), 0x3500000);
    }
}

UNIT_TEST(a_file_has_one_name_however_it_is_saved)
{
    g_auto(CpuTemplate) plain = {0};
    g_auto(CpuTemplate) untidy = {0};
    g_auto(CpuTemplate) other = {0};
    assert_true(load_text("{\"cpuid_modifiers\":[" SETS_VMX "],\"msr_modifiers\":[]}", &plain));
    assert_true(load_text("\xef\xbb\xbf{\r\n\"msr_modifiers\": [],\r\n\r\n"
                          "\"cpuid_modifiers\": [" SETS_VMX "]}\r\n",
                          &untidy));
    assert_true(load_text("{\"cpuid_modifiers\":[" SETS_VMX "," SETS_VMX "]}", &other));
    assert_string_equal(plain.name, untidy.name);
    assert_string_not_equal(plain.name, other.name);
}

UNIT_TEST(what_is_no_template_is_refused)
{
    static const char *const texts[] = {"", "[]", "{}", "{\"cpuid_modifiers\": 1}",
                                        "{\"cpuid_modifiers\": [{}], \"reg_modifiers\": []}"};
    static const char *const models[] = {"host", "max,avx=off", "EPYC,+svm", "a b", "EPYC\n"};
    g_auto(CpuTemplate) template = {0};
    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++)
        assert_false(load_text(texts[i], &template));
    for (size_t i = 0; i < G_N_ELEMENTS(models); i++)
        assert_false(cpu_template_load(models[i], &template, NULL));
    assert_true(cpu_template_load("Cascadelake-Server-v5,md-clear=on", &template, NULL));
    assert_string_equal(template.runtime, "qemu");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_a_snapshot_cannot_carry_is_hidden_whatever_the_template),
        cmocka_unit_test(a_file_has_one_name_however_it_is_saved),
        cmocka_unit_test(what_is_no_template_is_refused),
    };
    folder = g_dir_make_tmp("space-XXXXXX", NULL);
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    return !tree_remove(folder, NULL) || failures;
}
