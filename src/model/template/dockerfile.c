#include "model/template/dockerfile.h"

#include "base/text_lines.h"
#include "model/template/instructions.h"
#include "model/template/run_mount.h"
#include "model/template/words.h"

#include <string.h>

#define DURATION_MS_MAX 1e12
#define STAGE_NAME_FORM "^[a-z][a-z0-9_.-]*$"

typedef struct {
    Plan *plan;
    const Instruction *instruction;
    const char *place;
    const char *rest; /* after the flags */
    json_t *flags;    /* those not yet taken; each is an array of its values */
    Step *step;
} Parser;

static char *take_flag(Parser *parser, const char *name)
{
    char *value =
        g_strdup(json_string_value(json_array_get(json_object_get(parser->flags, name), 0)));
    json_object_del(parser->flags, name);
    return value;
}

static void take_flags(Parser *parser, const char *name, GPtrArray *values)
{
    const json_t *given = json_object_get(parser->flags, name);
    for (size_t i = 0; i < json_array_size(given); i++)
        g_ptr_array_add(values, g_strdup(json_string_value(json_array_get(given, i))));
    json_object_del(parser->flags, name);
}

/* Leaves *ret alone if the flag is absent. */
static bool take_switch(Parser *parser, const char *name, bool *ret, GError **error)
{
    g_autofree char *value = take_flag(parser, name);
    if (!value)
        return true;
    *ret = !*value || g_ascii_strcasecmp(value, "true") == 0;
    return *ret || g_ascii_strcasecmp(value, "false") == 0 ||
           fail(error, ERROR_INVALID, "`%s` must be true or false", name);
}

static bool read_flags(Parser *parser, GError **error)
{
    g_autoptr(GPtrArray) words = words_split(parser->rest, parser->plan->escape);
    for (size_t i = 0; i < words->len && g_str_has_prefix(words->pdata[i], "--"); i++) {
        const char *word = words->pdata[i];
        g_auto(GStrv) pair = g_strsplit(word, "=", 2);
        if (!json_object_get(parser->flags, pair[0]))
            json_object_set_new(parser->flags, pair[0], json_array());
        else if (!g_str_equal(pair[0], "--mount") && !g_str_equal(pair[0], "--exclude"))
            return fail(error, ERROR_INVALID, "`%s` is given twice", pair[0]);
        json_array_append_new(json_object_get(parser->flags, pair[0]), json_string(pair[1] ?: ""));
        parser->rest += strlen(word);
        parser->rest += strspn(parser->rest, BLANKS);
    }
    return true;
}

/* Adds the words of the form ["a", "b"]. False if the instruction does not have that form. */
static bool read_json_form(Parser *parser)
{
    auto_json json_t *list = json_parse_untrusted(parser->rest, strlen(parser->rest), NULL);
    size_t i = 0;
    json_t *item = NULL;
    json_array_foreach (list, i, item)
        if (!json_is_string(item))
            return false;
    json_array_foreach (list, i, item)
        step_add_word(parser->step, json_string_value(item));
    return json_is_array(list);
}

static bool parse_from(Parser *parser, GError **error)
{
    g_autoptr(GPtrArray) words = words_split(parser->rest, parser->plan->escape);
    if (words->len != 1 && (words->len != 3 || g_ascii_strcasecmp(words->pdata[1], "AS") != 0))
        return fail(error, ERROR_INVALID, "write `FROM image` or `FROM image AS name`");
    g_autofree char *name = words->len == 3 ? g_ascii_strdown(words->pdata[2], -1) : NULL;
    if (name && !g_regex_match_simple(STAGE_NAME_FORM, name, 0, 0))
        return fail(error, ERROR_INVALID, "`%s` cannot be the name of a stage", name);
    if (name && plan_find_stage(parser->plan, name, parser->plan->stages->len) >= 0)
        return fail(error, ERROR_INVALID, "there already is a stage named `%s`", name);
    Stage *stage = plan_add_stage(parser->plan, ORIGIN_ANY, words->pdata[0], parser->place, error);
    if (!stage)
        return false;
    stage->syntax = WORDS_DOCKERFILE;
    stage->platform = take_flag(parser, "--platform");
    stage->name = g_steal_pointer(&name);
    return true;
}

/* The body is final, so it needs an end that it does not hold and that keeps it from expanding. */
static char *script_command(const char *body)
{
    g_autofree char *first_line = g_strstrip(g_strndup(body + 2, strcspn(body + 2, "\n")));
    g_autofree char *program = g_strndup(first_line, strcspn(first_line, BLANKS));
    const char *argument = g_strchug(first_line + strlen(program));
    g_autofree char *quoted_program = g_shell_quote(program);
    g_autofree char *quoted_argument = *argument ? g_shell_quote(argument) : g_strdup("");
    g_autofree char *end = content_digest_of(body, strlen(body));
    return g_strdup_printf("exec %s %s /dev/fd/9 9<<'%s'\n%s%s\n", quoted_program, quoted_argument,
                           end, body, end);
}

static char *with_heredocs(const char *line, const GPtrArray *heredocs)
{
    GString *text = g_string_new(line);
    for (size_t i = 0; i < heredocs->len; i++) {
        const Heredoc *heredoc = heredocs->pdata[i];
        g_string_append_printf(text, "\n%s%s", heredoc->body->str, heredoc->name);
    }
    return g_string_free(text, FALSE);
}

static char *shell_command(const Parser *parser)
{
    const GPtrArray *heredocs = parser->instruction->heredocs;
    const Heredoc *only = heredocs->len == 1 ? heredocs->pdata[0] : NULL;
    if (heredocs->len == 1 && g_str_equal(only->word, parser->rest))
        return g_str_has_prefix(only->body->str, "#!") ? script_command(only->body->str)
                                                       : g_strdup(only->body->str);
    return with_heredocs(parser->rest, heredocs);
}

/* One with a variable can be checked only when the step runs. */
static bool take_mounts(Parser *parser, GError **error)
{
    GPtrArray *mounts = parser->step->mounts;
    take_flags(parser, "--mount", mounts);
    if (mounts->len > RUN_MOUNTS_MAX)
        return fail(error, ERROR_INVALID, "a RUN may have at most %d mounts", RUN_MOUNTS_MAX);
    for (size_t i = 0; i < mounts->len; i++) {
        const char *word = mounts->pdata[i];
        g_autofree char *text =
            word_expand(word, WORDS_DOCKERFILE, parser->plan->escape, NULL, error);
        g_autoptr(RunMount) mount = NULL;
        if (!text || (!strchr(word, '$') && !(mount = run_mount_parse(text, error))))
            return false;
    }
    return true;
}

static bool parse_run(Parser *parser, GError **error)
{
    Step *step = parser->step;
    if (!take_mounts(parser, error))
        return false;
    g_autofree char *network = take_flag(parser, "--network");
    step->is_offline = g_strcmp0(network, "none") == 0;
    if (network && !step->is_offline && !g_str_equal(network, "default"))
        return fail(error, ERROR_INVALID, "`RUN --network=%s` is not supported", network);
    step->is_argv = read_json_form(parser);
    if (!step->is_argv)
        g_ptr_array_add(step->words, shell_command(parser));
    return step->words->len > 0 || fail(error, ERROR_INVALID, "RUN needs a command");
}

static void read_copy_words(Parser *parser)
{
    const GPtrArray *heredocs = parser->instruction->heredocs;
    g_autoptr(GPtrArray) words = words_split(parser->rest, parser->plan->escape);
    for (size_t i = 0, used = 0; i < words->len; i++) {
        const Heredoc *heredoc = used < heredocs->len ? heredocs->pdata[used] : NULL;
        if (!heredoc || !g_str_equal(heredoc->word, words->pdata[i])) {
            step_add_word(parser->step, words->pdata[i]);
            continue;
        }
        step_add_document(parser->step, heredoc->name, heredoc->body->str, heredoc->body->len,
                          heredoc->is_quoted ? WORDS_LITERAL : WORDS_DOCUMENT);
        used++;
    }
}

static bool parse_copy(Parser *parser, GError **error)
{
    Step *step = parser->step;
    step->downloads = step->extracts = g_str_equal(parser->instruction->keyword, "ADD");
    if (step->downloads) {
        step->checksum = take_flag(parser, "--checksum");
        bool is_said = json_object_get(parser->flags, "--unpack") != NULL;
        if (!take_switch(parser, "--unpack", &step->extracts, error))
            return false;
        step->extracts_downloads = is_said && step->extracts;
    } else {
        step->from = take_flag(parser, "--from");
        if (!take_switch(parser, "--parents", &step->keeps_parents, error))
            return false;
    }
    take_flags(parser, "--exclude", step->excludes);
    step->user = take_flag(parser, "--chown");
    step->mode = take_flag(parser, "--chmod");
    g_free(take_flag(parser, "--link")); /* a hint for Docker's cache */
    if (!read_json_form(parser))
        read_copy_words(parser);
    if (step->words->len == 0 || step->words->len + step->documents->len < 2)
        return fail(error, ERROR_INVALID, "%s needs a source and a destination",
                    parser->instruction->keyword);
    for (size_t i = 0; i + 1 < step->words->len; i++)
        if (!step->downloads && source_is_remote(step->words->pdata[i]))
            return fail(error, ERROR_INVALID, "COPY takes no URL; use ADD");
    return true;
}

static bool parse_env(Parser *parser, GError **error)
{
    g_autoptr(GPtrArray) words = words_split(parser->rest, parser->plan->escape);
    const char *first = words->pdata[0];
    if (!strchr(first, '=') && words->len > 1) {
        const char *value = parser->rest + strlen(first);
        step_add_word(parser->step, first);
        step_add_word(parser->step, value + strspn(value, BLANKS));
        return true;
    }
    for (size_t i = 0; i < words->len; i++) {
        g_auto(GStrv) pair = g_strsplit(words->pdata[i], "=", 2);
        if (!pair[1] || !*pair[0])
            return fail(error, ERROR_INVALID, "`%s` is not of the form name=value",
                        (const char *)words->pdata[i]);
        step_add_word(parser->step, pair[0]);
        step_add_word(parser->step, pair[1]);
    }
    return true;
}

static bool parse_words(Parser *parser, G_GNUC_UNUSED GError **error)
{
    g_ptr_array_extend_and_steal(parser->step->words,
                                 words_split(parser->rest, parser->plan->escape));
    return true;
}

static bool parse_arg(Parser *parser, GError **error)
{
    const GPtrArray *words = parser->step->words;
    parse_words(parser, error);
    for (size_t i = 0; i < words->len; i++)
        if (g_str_has_prefix(words->pdata[i], "="))
            return fail(error, ERROR_INVALID, "ARG needs a name before `=`");
    return true;
}

static bool parse_one_word(Parser *parser, G_GNUC_UNUSED GError **error)
{
    step_add_word(parser->step, parser->rest);
    return true;
}

static bool parse_shell(Parser *parser, GError **error)
{
    parser->step->syntax = WORDS_LITERAL;
    return (read_json_form(parser) && parser->step->words->len > 0) ||
           fail(error, ERROR_INVALID, "SHELL needs a JSON list, such as [\"/bin/bash\", \"-c\"]");
}

static bool parse_nothing(G_GNUC_UNUSED Parser *parser, G_GNUC_UNUSED GError **error)
{
    return true;
}

static bool parse_command(Parser *parser, G_GNUC_UNUSED GError **error)
{
    Step *step = parser->step;
    step->syntax = WORDS_LITERAL;
    step->is_argv = read_json_form(parser);
    if (!step->is_argv)
        step_add_word(step, parser->rest);
    return true;
}

static bool parse_entrypoint(Parser *parser, GError **error)
{
    const Stage *stage = parser->plan->stages->pdata[parser->plan->stages->len - 1];
    for (size_t i = 0; i < stage->steps->len; i++)
        parser->step->follows_cmd |= ((const Step *)stage->steps->pdata[i])->kind == STEP_CMD;
    return parse_command(parser, error);
}

static bool parse_volume(Parser *parser, GError **error)
{
    return read_json_form(parser) || parse_words(parser, error);
}

/* In Go's form, such as 1m30s or 500ms. */
static bool take_duration(Parser *parser, const char *flag, int64_t *ret_ms, GError **error)
{
    static const struct {
        const char *name;
        double ms;
    } units[] = {{"ns", 1e-6}, {"us", 1e-3}, {"ms", 1}, {"s", 1e3}, {"m", 6e4}, {"h", 36e5}};
    g_autofree char *text = take_flag(parser, flag);
    double ms = 0;
    for (char *at = text; at && *at && !g_str_equal(text, "0");) {
        const char *start = at;
        double count = g_ascii_isdigit(*at) || *at == '.' ? g_ascii_strtod(at, &at) : 0;
        size_t unit = 0;
        while (unit < G_N_ELEMENTS(units) && !g_str_has_prefix(at, units[unit].name))
            unit++;
        if (at == start || unit == G_N_ELEMENTS(units) ||
            (ms += count * units[unit].ms) > DURATION_MS_MAX)
            return fail(error, ERROR_INVALID, "`%s` needs a duration, such as 30s or 1m30s", flag);
        at += strlen(units[unit].name);
    }
    *ret_ms = (int64_t)(ms + 0.5);
    return true;
}

static bool parse_health_check(Parser *parser, GError **error)
{
    Step *step = parser->step;
    ImageHealthCheck *check = &step->health_check;
    g_autofree char *retries = take_flag(parser, "--retries");
    if (retries && !g_ascii_string_to_signed(retries, 10, 0, INT32_MAX, &check->retries, NULL))
        return fail(error, ERROR_INVALID, "`--retries` needs a number");
    if (!take_duration(parser, "--interval", &check->interval_ms, error) ||
        !take_duration(parser, "--timeout", &check->timeout_ms, error) ||
        !take_duration(parser, "--start-period", &check->start_period_ms, error) ||
        !take_duration(parser, "--start-interval", &check->start_interval_ms, error))
        return false;
    size_t length = strcspn(parser->rest, BLANKS);
    g_autofree char *kind = g_ascii_strup(parser->rest, (gssize)length);
    parser->rest += length + strspn(parser->rest + length, BLANKS);
    if (*parser->rest)
        parse_command(parser, error);
    if (!g_str_equal(kind, step->words->len > 0 ? "CMD" : "NONE"))
        return fail(error, ERROR_INVALID, "write `HEALTHCHECK CMD command` or `HEALTHCHECK NONE`");
    bool uses_shell = step->words->len > 0 && !step->is_argv;
    g_ptr_array_insert(step->words, 0, g_strdup(uses_shell ? "CMD-SHELL" : kind));
    return true;
}

static bool parse_trigger(Parser *parser, GError **error)
{
    const GPtrArray *heredocs = parser->instruction->heredocs;
    g_autofree char *text = with_heredocs(parser->rest, heredocs);
    g_autoptr(Plan) checked = dockerfile_parse_trigger(text, error);
    parser->step->syntax = WORDS_LITERAL;
    step_add_word(parser->step, text);
    return checked != NULL;
}

typedef struct {
    const char *keyword;
    StepKind kind;
    bool (*parse)(Parser *parser, GError **error);
} Form;

static const Form forms[] = {
    {"RUN", STEP_RUN, parse_run},
    {"COPY", STEP_COPY, parse_copy},
    {"ADD", STEP_COPY, parse_copy},
    {"ENV", STEP_ENV, parse_env},
    {"ARG", STEP_ARG, parse_arg},
    {"WORKDIR", STEP_WORKDIR, parse_one_word},
    {"USER", STEP_USER, parse_one_word},
    {"SHELL", STEP_SHELL, parse_shell},
    {"CMD", STEP_CMD, parse_command},
    {"ENTRYPOINT", STEP_ENTRYPOINT, parse_entrypoint},
    {"EXPOSE", STEP_EXPOSE, parse_words},
    {"HEALTHCHECK", STEP_HEALTHCHECK, parse_health_check},
    {"LABEL", STEP_LABEL, parse_env},
    {"MAINTAINER", STEP_NOTE, parse_nothing},
    {"ONBUILD", STEP_ONBUILD, parse_trigger},
    {"STOPSIGNAL", STEP_STOPSIGNAL, parse_one_word},
    {"VOLUME", STEP_VOLUME, parse_volume},
};

static bool check_words(const Parser *parser, GError **error)
{
    const Step *step = parser->step;
    for (size_t i = 0; step->kind != STEP_RUN && i < step->words->len; i++) {
        g_autofree char *checked =
            word_expand(step->words->pdata[i], step->syntax, parser->plan->escape, NULL, error);
        if (!checked)
            return false;
    }
    return true;
}

static bool parse_step(Parser *parser, const Form *form, GError **error)
{
    if (parser->plan->stages->len == 0 && form->kind != STEP_ARG)
        return fail(error, ERROR_INVALID, "%s comes before the first FROM", form->keyword);
    if (!*parser->rest)
        return fail(error, ERROR_INVALID, "%s needs an argument", form->keyword);
    g_autofree char *title = g_strjoin(" ", form->keyword, parser->instruction->rest, NULL);
    parser->step = plan_add_step(parser->plan, form->kind, parser->place, title, error);
    if (!parser->step)
        return false;
    parser->step->syntax = WORDS_DOCKERFILE;
    return form->parse(parser, error) && check_words(parser, error);
}

static bool parse_keyword(Parser *parser, GError **error)
{
    const char *keyword = parser->instruction->keyword;
    if (g_str_equal(keyword, "FROM"))
        return parse_from(parser, error);
    for (size_t i = 0; i < G_N_ELEMENTS(forms); i++)
        if (g_str_equal(keyword, forms[i].keyword))
            return parse_step(parser, &forms[i], error);
    if (strstr(keyword, "\xc2\xa0"))
        return fail(error, ERROR_INVALID, "there is a no-break space in place of a plain one");
    return fail(error, ERROR_INVALID, "`%.40s` is not an instruction", keyword);
}

static bool parse_instruction(Plan *plan, const Instruction *instruction, const char *place,
                              GError **error)
{
    auto_json json_t *flags = json_object();
    Parser parser = {plan, instruction, place, instruction->rest, flags};
    if (!read_flags(&parser, error) || !parse_keyword(&parser, error))
        return fail_prefix(error, "%s", place);
    return json_object_size(flags) == 0 ||
           fail(error, ERROR_INVALID, "%s: `%s %s` is not supported", place, instruction->keyword,
                json_object_iter_key(json_object_iter(flags)));
}

Plan *dockerfile_parse_trigger(const char *text, GError **error)
{
    g_autoptr(Plan) plan = plan_new();
    plan_add_stage(plan, ORIGIN_ANY, "", "", NULL);
    g_auto(GStrv) lines = g_strsplit(text, "\n", 0);
    g_autoptr(GPtrArray) instructions = instructions_read(lines, &plan->escape, error);
    if (!instructions)
        return NULL;
    const Instruction *only = instructions->len == 1 ? instructions->pdata[0] : NULL;
    if (!only || g_str_equal(only->keyword, "FROM") || g_str_equal(only->keyword, "ONBUILD")) {
        error_set(error, ERROR_INVALID,
                  "ONBUILD needs one instruction, other than FROM or ONBUILD");
        return NULL;
    }
    return parse_instruction(plan, only, "ONBUILD", error) ? g_steal_pointer(&plan) : NULL;
}

Plan *dockerfile_parse(const char *data, size_t size, GError **error)
{
    if (size > DOCKERFILE_BYTES_MAX) {
        error_set(error, ERROR_INVALID, "the Dockerfile is over %d bytes", DOCKERFILE_BYTES_MAX);
        return NULL;
    }
    g_autoptr(Plan) plan = plan_new();
    g_auto(GStrv) lines = text_lines(data, size, error);
    g_autoptr(GPtrArray) instructions =
        lines ? instructions_read(lines, &plan->escape, error) : NULL;
    if (!instructions)
        return NULL;
    for (size_t i = 0; i < instructions->len; i++) {
        const Instruction *instruction = instructions->pdata[i];
        g_autofree char *place = g_strdup_printf("line %zu", instruction->line);
        if (!parse_instruction(plan, instruction, place, error))
            return NULL;
    }
    if (plan->stages->len > 0)
        return g_steal_pointer(&plan);
    error_set(error, ERROR_INVALID, "the Dockerfile has no FROM");
    return NULL;
}
