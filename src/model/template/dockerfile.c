#include "model/template/dockerfile.h"

#include "base/error.h"
#include "base/text_lines.h"
#include "model/template/plan.h"
#include "model/template/words.h"

#include <string.h>

#define BLANKS " \t"
#define STAGE_NAME_FORM "^[a-z][a-z0-9_.-]*$"

/* ---- Instructions: directives, comments, continuations and here-documents. */

typedef struct {
    char *word; /* as it stands in the instruction, such as <<-"EOF" */
    char *name;
    GString *body;
    bool is_quoted;
} Heredoc;

typedef struct {
    size_t line;         /* where it starts, from 1 */
    char *keyword;       /* in upper case */
    char *rest;          /* on one line, with no blanks around it */
    GPtrArray *heredocs; /* of Heredoc */
} Instruction;

typedef struct {
    char **lines;
    size_t next;
    char escape;
} Scanner;

static void heredoc_free(void *data)
{
    Heredoc *heredoc = data;
    g_free(heredoc->word);
    g_free(heredoc->name);
    g_string_free(heredoc->body, TRUE);
    g_free(heredoc);
}

static void instruction_free(void *data)
{
    Instruction *instruction = data;
    g_free(instruction->keyword);
    g_free(instruction->rest);
    g_ptr_array_unref(instruction->heredocs);
    g_free(instruction);
}

static bool read_directives(Scanner *scanner, GError **error)
{
    g_autoptr(GRegex) form =
        g_regex_new("^\\s*#\\s*(syntax|escape|check)\\s*=(.*)$", G_REGEX_CASELESS, 0, NULL);
    for (; scanner->lines[scanner->next]; scanner->next++) {
        g_autoptr(GMatchInfo) match = NULL;
        if (!g_regex_match(form, scanner->lines[scanner->next], 0, &match))
            break;
        g_autofree char *name = g_match_info_fetch(match, 1);
        g_autofree char *value = g_strstrip(g_match_info_fetch(match, 2));
        if (g_ascii_strcasecmp(name, "syntax") == 0 && !strstr(value, "docker/dockerfile"))
            return fail(error, ERROR_INVALID, "line %zu: the syntax `%s` is not supported",
                        scanner->next + 1, value);
        if (g_ascii_strcasecmp(name, "escape") != 0)
            continue;
        if (!g_str_equal(value, "\\") && !g_str_equal(value, "`"))
            return fail(error, ERROR_INVALID, "line %zu: the escape character must be \\ or `",
                        scanner->next + 1);
        scanner->escape = *value;
    }
    return true;
}

/* False at the end of the file. */
static bool skip_comments(Scanner *scanner)
{
    for (const char *line; (line = scanner->lines[scanner->next]); scanner->next++) {
        char first = line[strspn(line, BLANKS)];
        if (first && first != '#')
            return true;
    }
    return false;
}

static char *join_continued_lines(Scanner *scanner)
{
    GString *text = g_string_new(NULL);
    bool continues = false;
    do {
        g_autofree char *line = g_strchomp(g_strdup(scanner->lines[scanner->next++]));
        size_t length = strlen(line);
        continues = length > 0 && line[length - 1] == scanner->escape &&
                    (length == 1 || line[length - 2] != scanner->escape);
        g_string_append_len(text, line, (gssize)(length - continues));
    } while (continues && skip_comments(scanner));
    return g_strstrip(g_string_free(text, FALSE));
}

static bool read_body(Scanner *scanner, Heredoc *heredoc, bool strips_tabs, GError **error)
{
    for (const char *line; (line = scanner->lines[scanner->next]);) {
        scanner->next++;
        line += strips_tabs ? strspn(line, "\t") : 0;
        if (g_str_equal(line, heredoc->name))
            return true;
        g_string_append_c(g_string_append(heredoc->body, line), '\n');
    }
    return fail(error, ERROR_INVALID,
                "the here-document has no end: a line of just `%s`, with no blanks around it",
                heredoc->name);
}

static bool read_heredoc(Scanner *scanner, const char *word, Instruction *instruction,
                         GError **error)
{
    const char *name = word + strspn(word, G_CSET_DIGITS);
    if (!g_str_has_prefix(name, "<<"))
        return true;
    bool strips_tabs = name[2] == '-';
    name += 2 + strips_tabs;
    name += *name == ' ';
    if (!*name || strchr(name, '<'))
        return true;

    GString *plain = g_string_new(NULL);
    for (const char *at = name; *at; at++)
        if (!strchr("\"'\\", *at))
            g_string_append_c(plain, *at);
    Heredoc *heredoc = g_new(Heredoc, 1);
    *heredoc = (Heredoc){g_strdup(word), NULL, g_string_new(NULL), plain->len != strlen(name)};
    heredoc->name = g_string_free(plain, FALSE);
    g_ptr_array_add(instruction->heredocs, heredoc);
    return read_body(scanner, heredoc, strips_tabs, error);
}

/* As in `cat << EOF`, but not in `$((1 << n))`. */
static bool is_apart_from(const char *word, const char *next)
{
    return (g_str_equal(word, "<<") || g_str_equal(word, "<<-")) &&
           g_regex_match_simple("^[\"']?[A-Za-z_]\\w*[\"']?$", next, 0, 0);
}

static bool read_instruction(Scanner *scanner, GPtrArray *instructions, GError **error)
{
    Instruction *instruction = g_new0(Instruction, 1);
    g_ptr_array_add(instructions, instruction);
    instruction->line = scanner->next + 1;
    g_autofree char *text = join_continued_lines(scanner);
    size_t length = strcspn(text, BLANKS);
    instruction->keyword = g_ascii_strup(text, (gssize)length);
    instruction->rest = g_strchug(g_strdup(text + length));
    instruction->heredocs = g_ptr_array_new_with_free_func(heredoc_free);
    if (!g_strv_contains((const char *const[]){"RUN", "COPY", "ADD", NULL}, instruction->keyword))
        return true;

    g_autoptr(GPtrArray) words = words_split(instruction->rest, '\\');
    for (size_t i = 0; i < words->len; i++) {
        const char *next = i + 1 < words->len ? words->pdata[i + 1] : "";
        bool is_apart =
            g_str_equal(instruction->keyword, "RUN") && is_apart_from(words->pdata[i], next);
        g_autofree char *word = g_strjoin(" ", words->pdata[i], is_apart ? next : NULL, NULL);
        if (!read_heredoc(scanner, word, instruction, error))
            return fail_prefix(error, "line %zu", instruction->line);
    }
    return true;
}

/* Of Instruction. */
static GPtrArray *instructions_read(char **lines, char *ret_escape, GError **error)
{
    Scanner scanner = {.lines = lines, .escape = '\\'};
    g_autoptr(GPtrArray) instructions = g_ptr_array_new_with_free_func(instruction_free);
    if (!read_directives(&scanner, error))
        return NULL;
    /* With one too many, the plan refuses the file; so the rest need not be read. */
    while (instructions->len <= PLAN_STAGES_MAX + PLAN_STEPS_MAX && skip_comments(&scanner))
        if (!read_instruction(&scanner, instructions, error))
            return NULL;
    *ret_escape = scanner.escape;
    return g_steal_pointer(&instructions);
}

typedef struct {
    Plan *plan;
    const Instruction *instruction;
    const char *place;
    const char *rest; /* after the flags */
    json_t *flags;    /* those not yet taken */
    Step *step;
} Parser;

static char *take_flag(Parser *parser, const char *name)
{
    char *value = g_strdup(json_get_string(parser->flags, name));
    json_object_del(parser->flags, name);
    return value;
}

static bool read_flags(Parser *parser, GError **error)
{
    g_autoptr(GPtrArray) words = words_split(parser->rest, parser->plan->escape);
    for (size_t i = 0; i < words->len && g_str_has_prefix(words->pdata[i], "--"); i++) {
        const char *word = words->pdata[i];
        g_auto(GStrv) pair = g_strsplit(word, "=", 2);
        if (json_object_get(parser->flags, pair[0]) && !g_str_equal(pair[0], "--mount"))
            return fail(error, ERROR_INVALID, "`%s` is given twice", pair[0]);
        json_object_set_new(parser->flags, pair[0], json_string(pair[1] ? pair[1] : ""));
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
    return json_array_size(list) > 0;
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

static char *shell_command(const Parser *parser)
{
    const GPtrArray *heredocs = parser->instruction->heredocs;
    const Heredoc *only = heredocs->len == 1 ? heredocs->pdata[0] : NULL;
    if (heredocs->len == 1 && g_str_equal(only->word, parser->rest))
        return g_str_has_prefix(only->body->str, "#!") ? script_command(only->body->str)
                                                       : g_strdup(only->body->str);
    GString *command = g_string_new(parser->rest);
    for (size_t i = 0; i < heredocs->len; i++) {
        const Heredoc *heredoc = heredocs->pdata[i];
        g_string_append_printf(command, "\n%s%s", heredoc->body->str, heredoc->name);
    }
    return g_string_free(command, FALSE);
}

static bool parse_run(Parser *parser, GError **error)
{
    Step *step = parser->step;
    g_autofree char *network = take_flag(parser, "--network");
    step->is_offline = g_strcmp0(network, "none") == 0;
    if (network && !step->is_offline && !g_str_equal(network, "default"))
        return fail(error, ERROR_INVALID, "`RUN --network=%s` is not supported", network);
    step->is_argv = read_json_form(parser);
    if (!step->is_argv)
        g_ptr_array_add(step->words, shell_command(parser));
    return true;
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
    step->extracts = g_str_equal(parser->instruction->keyword, "ADD");
    step->from = step->extracts ? NULL : take_flag(parser, "--from");
    step->user = take_flag(parser, "--chown");
    step->mode = take_flag(parser, "--chmod");
    g_free(take_flag(parser, "--link")); /* a hint for Docker's cache */
    if (!read_json_form(parser))
        read_copy_words(parser);
    if (step->words->len == 0 || step->words->len + step->documents->len < 2)
        return fail(error, ERROR_INVALID, "%s needs a source and a destination",
                    parser->instruction->keyword);
    for (size_t i = 0; i + 1 < step->words->len; i++)
        if (strstr(step->words->pdata[i], "://") || g_str_has_prefix(step->words->pdata[i], "git@"))
            return fail(error, ERROR_INVALID,
                        "a URL as a source is not supported; fetch it with RUN");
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

static bool parse_arg(Parser *parser, GError **error)
{
    GPtrArray *words = parser->step->words;
    g_ptr_array_extend_and_steal(words, words_split(parser->rest, parser->plan->escape));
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
    return read_json_form(parser) ||
           fail(error, ERROR_INVALID, "SHELL needs a JSON list, such as [\"/bin/bash\", \"-c\"]");
}

static bool parse_descriptive(Parser *parser, G_GNUC_UNUSED GError **error)
{
    json_object_clear(parser->flags);
    return true;
}

static bool parse_program(Parser *parser, G_GNUC_UNUSED GError **error)
{
    step_add_word(parser->step, "a sandbox does not run this; a start command would be run");
    return true;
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
    {"CMD", STEP_NOTE, parse_program},
    {"ENTRYPOINT", STEP_NOTE, parse_program},
    {"EXPOSE", STEP_NOTE, parse_descriptive},
    {"HEALTHCHECK", STEP_NOTE, parse_descriptive},
    {"LABEL", STEP_NOTE, parse_descriptive},
    {"MAINTAINER", STEP_NOTE, parse_descriptive},
    {"STOPSIGNAL", STEP_NOTE, parse_descriptive},
    {"VOLUME", STEP_NOTE, parse_descriptive},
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
    if (g_str_equal(keyword, "ONBUILD"))
        return fail(error, ERROR_INVALID, "ONBUILD is not supported");
    if (strstr(keyword, "\xc2\xa0"))
        return fail(error, ERROR_INVALID, "there is a no-break space in place of a plain one");
    return fail(error, ERROR_INVALID, "`%.40s` is not an instruction", keyword);
}

static bool parse_instruction(Plan *plan, const Instruction *instruction, GError **error)
{
    g_autofree char *place = g_strdup_printf("line %zu", instruction->line);
    auto_json json_t *flags = json_object();
    Parser parser = {plan, instruction, place, instruction->rest, flags};
    if (!read_flags(&parser, error) || !parse_keyword(&parser, error))
        return fail_prefix(error, "%s", place);
    return json_object_size(flags) == 0 ||
           fail(error, ERROR_INVALID, "%s: `%s %s` is not supported", place, instruction->keyword,
                json_object_iter_key(json_object_iter(flags)));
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
    for (size_t i = 0; i < instructions->len; i++)
        if (!parse_instruction(plan, instructions->pdata[i], error))
            return NULL;
    if (plan->stages->len > 0)
        return g_steal_pointer(&plan);
    error_set(error, ERROR_INVALID, "the Dockerfile has no FROM");
    return NULL;
}
