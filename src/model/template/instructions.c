#include "model/template/instructions.h"

#include "model/template/words.h"

#include <string.h>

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
    g_autoptr(GPtrArray) words = words_split(instruction->rest, '\\');
    bool is_trigger = g_str_equal(instruction->keyword, "ONBUILD") && words->len > 0;
    g_autofree char *keyword =
        g_ascii_strup(is_trigger ? words->pdata[0] : instruction->keyword, -1);
    if (!g_strv_contains((const char *const[]){"RUN", "COPY", "ADD", NULL}, keyword))
        return true;

    for (size_t i = 0; i < words->len; i++) {
        const char *next = i + 1 < words->len ? words->pdata[i + 1] : "";
        bool is_apart = g_str_equal(keyword, "RUN") && is_apart_from(words->pdata[i], next);
        g_autofree char *word = g_strjoin(" ", words->pdata[i], is_apart ? next : NULL, NULL);
        if (!read_heredoc(scanner, word, instruction, error))
            return fail_prefix(error, "line %zu", instruction->line);
    }
    return true;
}

GPtrArray *instructions_read(char **lines, char *ret_escape, GError **error)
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
