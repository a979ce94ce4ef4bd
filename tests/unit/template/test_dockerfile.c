#include "unit.h"

#include "model/template/dockerfile.h"
#include "model/template/file_mode.h"
#include "model/template/run_mount.h"
#include "model/template/words.h"

#include <string.h>
#include <sys/stat.h>

/* Each step's words between bars, and then its documents; or the error. */
static char *outline(const char *text)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(Plan) plan = dockerfile_parse(text, strlen(text), &error);
    if (!plan)
        return g_strdup(error->message);
    GString *out = g_string_new(NULL);
    const Stage *stage = plan->stages->pdata[plan->stages->len - 1];
    for (size_t i = 0; i < stage->steps->len; i++) {
        const Step *step = stage->steps->pdata[i];
        g_string_append_printf(out, "[%s", step->place);
        for (size_t j = 0; j < step->words->len; j++)
            g_string_append_printf(out, "|%s", (const char *)step->words->pdata[j]);
        for (size_t j = 0; j < step->documents->len; j++) {
            GBytes *content = ((Document *)step->documents->pdata[j])->content;
            g_string_append_printf(out, "|<%.*s>", (int)g_bytes_get_size(content),
                                   (const char *)g_bytes_get_data(content, NULL));
        }
        g_string_append_c(out, ']');
    }
    return g_string_free(out, FALSE);
}

UNIT_TEST(instructions_become_steps)
{
    static const char *const cases[][2] = {
        {"FROM a\nRUN one \\\n  # why\n\n  two # kept", "[line 2|one   two # kept]"},
        {"\xef\xbb\xbf"
         "from a\r\n\r\n  run\tone \\ \r\n two\r\n",
         "[line 3|one  two]"},
        {"FROM a\rRUN one\r", "[line 2|one]"},
        {"# escape=`\nFROM a\nRUN c:\\ `\n x", "[line 3|c:\\  x]"},
        {"# note\n# escape=`\nFROM a\nRUN x \\\ny", "[line 4|x y]"},
        {"FROM a\nRUN [\"a b\", \"c\"]\nRUN [ -f x ]", "[line 2|a b|c][line 3|[ -f x ]]"},
        {"FROM a\nENV A=1 B=\"2 3\" C=\nENV D x  y=z",
         "[line 2|A|1|B|\"2 3\"|C|][line 3|D|x  y=z]"},
        {"FROM a\nCOPY --link --chown=1 [\"a b\", \"c\"]", "[line 2|a b|c]"},
        {"FROM a\nRUN <<E\n# kept\n\nx \\\nE\nUSER u", "[line 2|# kept\n\nx \\\n][line 7|u]"},
        {"FROM a\nRUN cat <<A <<-'B'\na\nA\n\tb\n\tB", "[line 2|cat <<A <<-'B'\na\nA\nb\nB]"},
        {"FROM a\nRUN cat << END >x\na\nEND", "[line 2|cat << END >x\na\nEND]"},
        {"FROM a\nRUN echo '<<A' $((1 << 2)) <<<x", "[line 2|echo '<<A' $((1 << 2)) <<<x]"},
        {"FROM a\r\nCOPY <<E /x\r\none\r\nE\r\n", "[line 2|/x|<one\n>]"},
        {"FROM a\nLABEL a=b\nVOLUME /x /y\nCMD []", "[line 2|a|b][line 3|/x|/y][line 4]"},
        {"FROM a\nhealthcheck --interval=1m30s cmd a b\nHEALTHCHECK CMD [\"a\"]\nHEALTHCHECK none",
         "[line 2|CMD-SHELL|a b][line 3|CMD|a][line 4|NONE]"},
        {"FROM a\nONBUILD copy <<E /x\none\nE\nUSER u", "[line 2|copy <<E /x\none\nE][line 5|u]"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *result = outline(cases[i][0]);
        assert_string_equal(result, cases[i][1]);
    }
}

UNIT_TEST(errors_name_their_line)
{
    static const char *const cases[][2] = {
        {"", "the Dockerfile has no FROM"},
        {"RUN x", "line 1: RUN comes before the first FROM"},
        {"FROM a b", "line 1: write `FROM image`"},
        {"FROM a AS x\nFROM b as X", "line 2: there already is a stage"},
        {"# syntax=other/frontend\nFROM a", "line 1: the syntax"},
        {"FROM a\n\nRUNN x", "line 3: `RUNN` is not an instruction"},
        {"FROM a\nONBUILD FROM b", "line 2: ONBUILD needs one instruction"},
        {"FROM a\nONBUILD COPY x", "line 2: ONBUILD: COPY needs a source"},
        {"FROM a\nRUN []", "line 2: RUN needs a command"},
        {"FROM a\nHEALTHCHECK true", "line 2: write `HEALTHCHECK CMD"},
        {"FROM a\nHEALTHCHECK --timeout=5 CMD x", "line 2: `--timeout` needs a duration"},
        {"FROM a\nRUN --network=host x", "line 2: `RUN --network=host` is not"},
        {"FROM a\nADD --parents a b", "line 2: `ADD --parents` is not"},
        {"FROM a\nRUN --mount=type=ssh x", "line 2: --mount: the type `ssh` is not"},
        {"FROM a\nRUN --mount=type=cache x", "line 2: --mount: it needs a `target`"},
        {"FROM a\nRUN --mount=dst=/x,uid=1 x", "line 2: --mount: a bind mount has no `uid`"},
        {"FROM a\nRUN --mount=type=tmpfs,dst=/x,size=9x x", "line 2: --mount: `size` must"},
        {"FROM a\nRUN --mount=type=secret,id=a,mode=9 x", "line 2: --mount: `mode` must"},
        {"FROM a\nADD --from=x a b", "line 2: `ADD --from` is not"},
        {"FROM a\nCOPY https://example.com/x /", "line 2: COPY takes no URL"},
        {"FROM a\nCOPY only", "line 2: COPY needs a source and a destination"},
        {"FROM a\nRUN <<E\nx\n E", "line 2: the here-document has no end"},
        {"FROM a\nENV A=\"open", "line 2: a closing \" is missing"},
        {"FROM a\nENV A=${B/x/y}", "line 2: `${B/...}` is not supported"},
        {"FROM a\nENV LONE", "line 2: `LONE` is not of the form"},
        {"FROM a\nSHELL bash -c", "line 2: SHELL needs a JSON list"},
        {"FROM a\nWORKDIR", "line 2: WORKDIR needs an argument"},
        {"FROM a\n# caf\xe9\n", "line 2: this is not UTF-8"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *result = outline(cases[i][0]);
        g_autofree char *start = g_strndup(result, strlen(cases[i][1]));
        assert_string_equal(start, cases[i][1]);
    }
}

UNIT_TEST(words_expand_as_in_docker)
{
    static const char *const cases[][2] = {
        {"$A-${A}x$NONE$", "one-onex$"},
        {"'$A \"' \"$A '\\\"\\n\" \\$A\\ b", "$A \" one '\"\\n $A b"},
        {"${EMPTY:-d}|${EMPTY-d}|${NONE-$A}", "d||one"},
        {"${EMPTY:+d}|${EMPTY+d}|${NONE+d}", "|d|"},
        {"${NONE:-${NONE:-\"a}b\"}}", "a}b"},
        {"${FILE#*.}|${FILE##*.}|${FILE%.*}|${FILE%%.*}|${FILE#x}", "tar.gz|gz|a.tar|a|a.tar.gz"},
    };
    auto_json json_t *variables =
        json_pack("{ss, ss, ss}", "A", "one", "EMPTY", "", "FILE", "a.tar.gz");
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *result = word_expand(cases[i][0], WORDS_DOCKERFILE, '\\', variables, NULL);
        assert_non_null(result);
        assert_string_equal(result, cases[i][1]);
    }
}

UNIT_TEST(mounts_get_dockers_defaults)
{
    g_autoptr(RunMount) bind = run_mount_parse("target=/src", NULL);
    assert_true(bind->type == RUN_MOUNT_BIND && bind->is_read_only && !bind->from);
    assert_string_equal(bind->source, "/");
    g_autoptr(RunMount) cache = run_mount_parse("Type=Cache,dst=/c,sharing=locked,uid=7", NULL);
    assert_true(!cache->is_read_only && cache->uid == 7 && cache->mode == 0755);
    assert_string_equal(cache->id, "/c");
    g_autoptr(RunMount) secret = run_mount_parse("type=secret,target=/root/.npmrc,required", NULL);
    assert_true(secret->is_required && secret->mode == 0400);
    assert_string_equal(secret->id, ".npmrc");
    g_autoptr(RunMount) tmpfs = run_mount_parse("type=tmpfs,target=/t,size=64MB", NULL);
    assert_int_equal(tmpfs->size, 64 << 20);
}

UNIT_TEST(symbolic_modes_are_chmods)
{
    static const struct {
        const char *text;
        mode_t before, after;
    } cases[] = {
        {"+x", 0644, 0755},          {"u=rwX,go=rX", 0600, 0644},
        {"u=rwX,go=rX", 0700, 0755}, {"a=rX", S_IFDIR, S_IFDIR | 0555},
        {"go=u-w", 0700, 0755},      {"u+s,o+t,g-r,o=", 0644, 04600},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        mode_t mode = cases[i].before;
        assert_true(file_mode_apply(cases[i].text, &mode));
        assert_int_equal(mode, cases[i].after);
    }
    static const char *const malformed[] = {"", "u", "u+q", "+x,", "755", "u=gr"};
    for (size_t i = 0; i < G_N_ELEMENTS(malformed); i++)
        assert_false(file_mode_apply(malformed[i], &(mode_t){0}));
}

UNIT_TEST(limits_hold)
{
    g_autoptr(GString) text = g_string_new("FROM a\n");
    g_autoptr(GString) nested = g_string_new(NULL);
    for (int i = 0; i <= PLAN_STEPS_MAX; i++) {
        g_string_append(text, "USER u\n");
        g_string_append_c(g_string_prepend(nested, "${A:-"), '}');
    }
    g_autofree char *result = outline(text->str);
    assert_string_equal(result, "line 1002: a build may have at most 1000 steps");
    assert_null(word_expand(nested->str, WORDS_DOCKERFILE, '\\', NULL, NULL));

    g_autofree char *value = g_strnfill(4096, 'a');
    auto_json json_t *variables = json_pack("{ss}", "A", value);
    g_autofree char *trimmed =
        word_expand("${A##*aaaaaaaa}", WORDS_DOCKERFILE, '\\', variables, NULL);
    assert_string_equal(trimmed, "");
    assert_null(
        word_expand("${A##*aaaaaaaa}${A##*aaaaaaaa}", WORDS_DOCKERFILE, '\\', variables, NULL));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(instructions_become_steps), cmocka_unit_test(errors_name_their_line),
        cmocka_unit_test(words_expand_as_in_docker), cmocka_unit_test(mounts_get_dockers_defaults),
        cmocka_unit_test(symbolic_modes_are_chmods), cmocka_unit_test(limits_hold),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
