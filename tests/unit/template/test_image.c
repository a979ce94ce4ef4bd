#include "unit.h"

#include "model/template/image_reference.h"
#include "model/template/manifest.h"

#define DIGEST "sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"

UNIT_TEST(references_get_dockers_defaults)
{
    static const char *const cases[][4] = {
        {"python", "docker.io", "library/python", "latest"},
        {"index.docker.io/python:3.12", "docker.io", "library/python", "3.12"},
        {"team/app__x-y", "docker.io", "team/app__x-y", "latest"},
        {"docker://GHCR.io/a/b/c:v1", "ghcr.io", "a/b/c", "v1"},
        {"localhost/app", "localhost", "app", "latest"},
        {"[2001:db8::1]:5000/app:v1@" DIGEST, "[2001:db8::1]:5000", "app", DIGEST},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        ImageReference reference;
        assert_true(image_reference_parse(cases[i][0], &reference, NULL));
        assert_string_equal(reference.registry, cases[i][1]);
        assert_string_equal(reference.repository, cases[i][2]);
        assert_string_equal(reference.version, cases[i][3]);
    }
}

UNIT_TEST(a_reference_cannot_shape_the_url)
{
    static const char *const cases[] = {
        "",           "Upper",         "a.example/../x", "a.example/x?y",   "u@a.example/x",
        "a.example/", "a.example/x\n", "x:a/../b",       "x@sha256:012345", "oci-archive:/etc/x",
    };
    ImageReference reference;
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
        assert_false(image_reference_parse(cases[i], &reference, NULL));
}

static json_t *fetch_same(G_GNUC_UNUSED const char *digest, void *index,
                          G_GNUC_UNUSED GError **error)
{
    return json_incref(index);
}

UNIT_TEST(an_index_that_never_ends_is_refused)
{
    auto_json json_t *index = json_pack("{s:[{s:s}]}", "manifests", "digest", DIGEST);
    g_auto(ImageManifest) manifest = {0};
    g_autoptr(GError) error = NULL;
    assert_false(image_manifest_resolve(index, fetch_same, index, &manifest, &error));
    assert_string_equal(error->message, "the image's indexes are nested over 4 deep");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(references_get_dockers_defaults),
        cmocka_unit_test(a_reference_cannot_shape_the_url),
        cmocka_unit_test(an_index_that_never_ends_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
