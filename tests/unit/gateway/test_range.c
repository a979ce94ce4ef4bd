#include "unit.h"

#include "gateway/secret/echo.h"

#include <string.h>

#define SECRET "sk-live"
#define FILLER "0123456789012345678901234567890123456789"
#define WHOLE FILLER SECRET FILLER
#define SHOWN FILLER "*******" FILLER
#define TOTAL ((int)strlen(WHOLE))

typedef struct {
    Mask *mask;
    EchoGuard guard;
    HttpProxy proxy;
    HttpHead *request, *response;
} Scene;

static void scene_clear(Scene *scene)
{
    echo_guard_clear(&scene->guard);
    mask_free(scene->mask);
    http_head_free(scene->request);
    http_head_free(scene->response);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Scene, scene_clear)

static void ask_by(Scene *scene, const char *method, const char *first, const char *second)
{
    *scene = (Scene){mask_new(), .request = http_request_new(method, "/")};
    mask_add(scene->mask, SECRET);
    if (first)
        http_header_add(scene->request, "Range", first);
    if (second)
        http_header_add(scene->request, "Range", second);
    echo_guard(&scene->guard, scene->mask, scene->request, &scene->proxy);
}

/* Returns the Range that the server gets. */
static const char *ask(Scene *scene, const char *range)
{
    ask_by(scene, "GET", range, NULL);
    return http_header_get(scene->request, "Range");
}

static bool answer_with(Scene *scene, int status, const char *name, const char *value)
{
    scene->response = http_response_new(status);
    http_header_add(scene->response, name, value);
    http_header_add(scene->response, "Content-MD5", "of the margins too");
    return scene->proxy.on_response(scene->response, scene->proxy.data, NULL);
}

/* The body that the guest gets for that part of WHOLE, or NULL if it is refused. */
static char *answer(Scene *scene, int first, int last)
{
    g_autofree char *said = g_strdup_printf("bytes %d-%d/%d", first, last, TOTAL);
    if (!answer_with(scene, 206, "Content-Range", said))
        return NULL;
    GString *out = g_string_new(NULL);
    for (int at = first; at <= last + 1; at++)
        assert_true(scene->proxy.filter(&WHOLE[at], at <= last, out, scene->proxy.data, NULL));
    assert_int_equal(out->len, scene->response->body_size);
    assert_null(http_header_get(scene->response, "Content-MD5"));
    return g_string_free(out, false);
}

static char *serve(Scene *scene, const char *range)
{
    g_auto(GStrv) ends = g_strsplit(ask(scene, range) + strlen("bytes="), "-", 2);
    int first = (int)g_ascii_strtoll(ends[0], NULL, 10);
    int last = ends[1][0] ? (int)g_ascii_strtoll(ends[1], NULL, 10) : TOTAL;
    return ends[0][0] ? answer(scene, first, MIN(last, TOTAL - 1))
                      : answer(scene, MAX(TOTAL - last, 0), TOTAL - 1);
}

static void assert_part(const char *range, int first, int last)
{
    g_auto(Scene) scene = {0};
    g_autofree char *body = serve(&scene, range);
    g_autofree char *expected = g_strndup(&SHOWN[first], (size_t)last - (size_t)first + 1);
    g_autofree char *said = g_strdup_printf("bytes %d-%d/%d", first, last, TOTAL);
    assert_string_equal(body, expected);
    assert_string_equal(http_header_get(scene.response, "Content-Range"), said);
}

UNIT_TEST(every_range_is_that_of_the_masked_whole)
{
    char range[32];
    for (int first = 0; first < TOTAL; first++) {
        for (int last = first; last < TOTAL + 2; last++) {
            g_snprintf(range, sizeof range, "bytes=%d-%d", first, last);
            assert_part(range, first, MIN(last, TOTAL - 1));
        }
        g_snprintf(range, sizeof range, "BYTES=%d-", first);
        assert_part(range, first, TOTAL - 1);
        g_snprintf(range, sizeof range, "bytes=-%d", TOTAL - first);
        assert_part(range, first, TOTAL - 1);
    }
}

UNIT_TEST(a_range_past_the_end_stays_unsatisfiable)
{
    g_auto(Scene) scene = {0};
    g_autofree char *body = serve(&scene, "bytes=87-");
    assert_string_equal(body, "");
    assert_int_equal(scene.response->status, 416);
    assert_string_equal(http_header_get(scene.response, "Content-Range"), "bytes */87");
}

UNIT_TEST(other_byte_ranges_are_not_passed_on)
{
    const char *ranges[] = {"bytes=40-42,43-46", "bytes = 40-42", "bytes=42-40", "bytes=-",
                            "bytes=40-0000000000000000000042"};
    for (size_t i = 0; i < G_N_ELEMENTS(ranges); i++) {
        g_auto(Scene) scene = {0};
        assert_null(ask(&scene, ranges[i]));
    }
}

UNIT_TEST(a_part_without_its_margins_is_cut_or_refused)
{
    g_auto(Scene) unasked = {0}, capped = {0}, several = {0};
    ask(&unasked, NULL);
    assert_null(answer(&unasked, 41, 60));
    ask(&capped, "bytes=0-");
    g_autofree char *body = answer(&capped, 0, 44);
    assert_true(*body && g_str_has_prefix(FILLER, body));
    ask(&several, NULL);
    assert_false(answer_with(&several, 206, "Content-Type", "multipart/byteranges; boundary=a"));
}

UNIT_TEST(a_part_that_is_badly_described_is_refused)
{
    g_auto(Scene) as_whole = {0}, unlabelled = {0}, endless = {0}, cut_short = {0};
    ask(&as_whole, "bytes=41-43");
    assert_false(answer_with(&as_whole, 200, "Content-Range", "bytes 41-43/87"));
    ask(&unlabelled, "bytes=41-43");
    assert_false(answer_with(&unlabelled, 206, "Content-Type", "text/plain"));
    ask(&endless, "bytes=-5");
    assert_false(answer_with(&endless, 206, "Content-Range", "bytes 0-86/*"));
    ask(&cut_short, "bytes=0-");
    assert_true(answer_with(&cut_short, 206, "Content-Range", "bytes 0-86/87"));
    g_autoptr(GString) out = g_string_new(NULL);
    assert_false(cut_short.proxy.filter("", 0, out, cut_short.proxy.data, NULL));
}

UNIT_TEST(azures_range_is_widened_too)
{
    g_autoptr(HttpHead) request = http_request_new("GET", "/");
    http_header_add(request, "Range", "bytes=0-1");
    http_header_add(request, "x-ms-range", "bytes=41-43");
    range_widen(request, 10);
    assert_string_equal(http_header_get(request, "X-Ms-Range"), "bytes=31-53");
    assert_null(http_header_get(request, "Range"));
}

UNIT_TEST(a_write_keeps_its_range)
{
    g_auto(Scene) scene = {0};
    ask_by(&scene, "PUT", "bytes=41-43", NULL);
    assert_string_equal(http_header_get(scene.request, "Range"), "bytes=41-43");
    assert_null(answer(&scene, 41, 43));
}

UNIT_TEST(a_byte_range_cannot_hide_behind_another_unit)
{
    g_auto(Scene) scene = {0};
    ask_by(&scene, "GET", "items=0-1", "bytes=41-43");
    assert_null(http_header_get(scene.request, "Range"));
}

UNIT_TEST(pages_of_a_list_pass_unchanged)
{
    g_auto(Scene) scene = {0};
    assert_string_equal(ask(&scene, "items=10-19"), "items=10-19");
    assert_true(answer_with(&scene, 206, "Content-Range", "items 10-19/100"));
    assert_false(scene.guard.range.is_cutting);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_range_is_that_of_the_masked_whole),
        cmocka_unit_test(a_range_past_the_end_stays_unsatisfiable),
        cmocka_unit_test(other_byte_ranges_are_not_passed_on),
        cmocka_unit_test(a_part_without_its_margins_is_cut_or_refused),
        cmocka_unit_test(a_part_that_is_badly_described_is_refused),
        cmocka_unit_test(azures_range_is_widened_too),
        cmocka_unit_test(a_write_keeps_its_range),
        cmocka_unit_test(a_byte_range_cannot_hide_behind_another_unit),
        cmocka_unit_test(pages_of_a_list_pass_unchanged),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
