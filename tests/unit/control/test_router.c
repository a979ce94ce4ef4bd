#include "unit.h"

#include "api/description.h"
#include "api/router.h"

#include <string.h>

/* `expected` is the parameters as JSON, or NULL for no match. */
static void check_match(const char *pattern, const char *path, const char *expected)
{
    auto_json json_t *parameters = json_object();
    assert_int_equal(router_match(pattern, path, parameters), expected != NULL);
    g_autofree char *found = json_format(parameters);
    if (expected)
        assert_string_equal(found, expected);
}

UNIT_TEST(patterns_match_whole_paths)
{
    check_match("/a/{id}", "/a/x%2Fy", "{\"id\":\"x/y\"}");
    check_match("/a/{id}:go", "/a/x:go", "{\"id\":\"x\"}");
    check_match("/a{rest*}", "/a", "{\"rest\":\"\"}");
    check_match("/a{rest*}", "/a/b:c%2F", "{\"rest\":\"/b:c%2F\"}");
    static const char *const misses[] = {"",        "/a",     "/a/",    "/a/x/",
                                         "/a/x:go", "/a/%zz", "/a/%00", "/a/%ff"};
    for (size_t i = 0; i < G_N_ELEMENTS(misses); i++)
        check_match("/a/{id}", misses[i], NULL);
}

/* Routes that only refuse, or that take any method or any path, cannot be described. */
static bool needs_description(const Route *route)
{
    return strstr(route->path, "/v1/") && !g_str_has_prefix(route->path, "/auth/") &&
           !strstr(route->path, ":{") && !strchr(route->path, '*') &&
           !g_str_equal(route->method, "*");
}

UNIT_TEST(every_route_is_described)
{
    const json_t *document = description_document();
    const json_t *paths = json_object_get(document, "paths");
    g_autoptr(GString) missing = g_string_new(NULL);
    for (const Route *const *table = route_tables; *table; table++) {
        for (const Route *route = *table; route->method; route++) {
            g_autofree char *method = g_ascii_strdown(route->method, -1);
            if (needs_description(route) &&
                !json_object_get(json_object_get(paths, route->path), method))
                g_string_append_printf(missing, "%s %s\n", route->method, route->path);
        }
    }
    assert_string_equal(missing->str, "");
}

static bool is_served(const char *method, const char *path)
{
    for (const Route *const *table = route_tables; *table; table++) {
        for (const Route *route = *table; route->method; route++) {
            auto_json json_t *parameters = json_object();
            bool takes_rest =
                strchr(route->path, '*') && router_match(route->path, path, parameters);
            if ((g_str_equal(route->method, "*") || !g_ascii_strcasecmp(route->method, method)) &&
                (takes_rest || g_str_equal(route->path, path)))
                return true;
        }
    }
    return false;
}

UNIT_TEST(every_described_route_is_served)
{
    const json_t *document = description_document();
    g_autoptr(GString) missing = g_string_new(NULL);
    const char *path = NULL, *method = NULL;
    json_t *methods = NULL, *operation = NULL;
    json_object_foreach (json_object_get(document, "paths"), path, methods)
        json_object_foreach (methods, method, operation)
            if (!g_str_equal(method, "parameters") && !is_served(method, path))
                g_string_append_printf(missing, "%s %s\n", method, path);
    assert_string_equal(missing->str, "");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(patterns_match_whole_paths),
        cmocka_unit_test(every_route_is_described),
        cmocka_unit_test(every_described_route_is_served),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
