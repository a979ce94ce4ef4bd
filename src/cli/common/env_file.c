#include "cli/common/env_file.h"

#include "base/file.h"
#include "base/text_lines.h"
#include "cli/common/output.h"
#include "cli/common/usage.h"

#include <string.h>

#define FILE_SIZE_MAX (1 << 20)
#define VALUES_SIZE_MAX (4 << 20) /* references can double a value on each line */
#define BLANKS " \t"
#define NAME_CHARACTERS G_CSET_A_2_Z G_CSET_a_2_z G_CSET_DIGITS "_"

typedef struct {
    const char *path, *text;
    const char *at; /* after a failure, on the line that is at fault */
    json_t *env;
    GString *value;
    size_t total_size;
} Parser;

static int line_number(const Parser *parser)
{
    int number = 1;
    for (const char *at = parser->text; at < parser->at; at++)
        number += *at == '\n';
    return number;
}

static bool is_blank(char character)
{
    return character == ' ' || character == '\t';
}

static void skip_blanks(Parser *parser)
{
    parser->at += strspn(parser->at, BLANKS);
}

/* Passes over blanks and a comment. False if the line has more than that. */
static bool end_line(Parser *parser)
{
    skip_blanks(parser);
    if (*parser->at == '#')
        parser->at = strchrnul(parser->at, '\n');
    return *parser->at == '\n' || !*parser->at;
}

/* ${NAME} or ${NAME:-default}. The file's own variables come before ours. */
static bool read_reference(Parser *parser, GError **error)
{
    const char *start = parser->at + strlen("${");
    g_autofree char *name = g_strndup(start, strspn(start, NAME_CHARACTERS));
    const char *rest = start + strlen(name);
    const char *fallback = g_str_has_prefix(rest, ":-") ? rest + strlen(":-") : NULL;
    const char *end = fallback ? fallback + strcspn(fallback, "}$\\\"\n") : rest;
    if (!*name || *end != '}')
        return fail(error, ERROR_INVALID,
                    "Compose and dotenv agree only on ${NAME} and ${NAME:-text}; put the value in "
                    "single quotes to keep it as it is");
    const char *value = json_get_string(parser->env, name);
    if (!value)
        value = g_getenv(name);
    if (value && *value)
        g_string_append(parser->value, value);
    else if (fallback)
        g_string_append_len(parser->value, fallback, end - fallback);
    else if (!value)
        output_note("%s, line %d: %s is not set, so ${%s} is empty", parser->path,
                    line_number(parser), name, name);
    parser->at = end + 1;
    return parser->total_size + parser->value->len <= VALUES_SIZE_MAX ||
           fail(error, ERROR_INVALID, "the values grow to over %d MiB", VALUES_SIZE_MAX >> 20);
}

/* A character, or a reference, outside single quotes. */
static bool read_expanding(Parser *parser, GError **error)
{
    const char *at = parser->at;
    if (at[0] == '$' && at[1] == '{')
        return read_reference(parser, error);
    if (at[0] == '$' && (g_ascii_isalpha(at[1]) || at[1] == '_' || at[1] == '$'))
        return fail(error, ERROR_INVALID,
                    "Compose would expand this $ and dotenv would not; write ${NAME}, or put the "
                    "value in single quotes to keep it as it is");
    g_string_append_c(parser->value, *parser->at++);
    return true;
}

static bool read_escape(Parser *parser, char quote, GError **error)
{
    static const char letters[] = "abfnrtv\\\"";
    static const char meanings[] = "\a\b\f\n\r\t\v\\\"";
    char next = parser->at[1];
    const char *letter = next && quote == '"' ? strchr(letters, next) : NULL;
    if (letter || next == quote) {
        g_string_append_c(parser->value, letter ? meanings[letter - letters] : quote);
        parser->at += 2;
        return true;
    }
    if (next && strchr(quote == '"' ? "$'0" : "\\", next))
        return fail(error, ERROR_INVALID,
                    "Compose and dotenv differ on \\%c in %s quotes; use the other kind of quotes",
                    next, quote == '"' ? "double" : "single");
    g_string_append_c(parser->value, *parser->at++);
    return true;
}

static bool read_quoted(Parser *parser, GError **error)
{
    const char *opening = parser->at++;
    while (*parser->at && *parser->at != *opening) {
        if (*parser->at == '\\') {
            if (!read_escape(parser, *opening, error))
                return false;
        } else if (*opening == '\'') {
            g_string_append_c(parser->value, *parser->at++);
        } else if (!read_expanding(parser, error)) {
            return false;
        }
    }
    bool is_closed = *parser->at != '\0';
    parser->at += is_closed;
    if (is_closed && end_line(parser))
        return true;
    parser->at = opening;
    return fail(error, ERROR_INVALID, "%s",
                is_closed ? "the value goes on after its closing quote; is a quote missing?"
                          : "the value's quote is never closed");
}

static bool read_bare(Parser *parser, GError **error)
{
    const char *end = parser->at;
    while (*end && *end != '\n' && !(*end == '#' && is_blank(end[-1])))
        end++;
    while (end > parser->at && is_blank(end[-1]))
        end--;
    if (*parser->at == '`' && end > parser->at + 1 && end[-1] == '`')
        return fail(error, ERROR_INVALID,
                    "backticks are quotes to dotenv and text to Compose; use single quotes");
    while (parser->at < end)
        if (!read_expanding(parser, error))
            return false;
    parser->at = strchrnul(parser->at, '\n');
    return true;
}

static bool read_entry(Parser *parser, GError **error)
{
    if (g_str_has_prefix(parser->at, "export") && is_blank(parser->at[strlen("export")])) {
        parser->at += strlen("export");
        skip_blanks(parser);
    }
    g_autofree char *name = g_strndup(parser->at, strspn(parser->at, NAME_CHARACTERS ".-"));
    parser->at += strlen(name);
    if (*name && end_line(parser))
        return usage_set_text(parser->env, name, g_getenv(name), error);
    if (*name && *parser->at == ':')
        return fail(error, ERROR_INVALID,
                    "Compose takes a colon after the name and dotenv may not; write NAME=value");
    if (!*name || *parser->at != '=')
        return fail(error, ERROR_INVALID,
                    "this is not NAME=value, with a name of letters, digits, `_`, `.` and `-`");
    parser->at++;
    skip_blanks(parser);
    g_string_truncate(parser->value, 0);
    if (!(*parser->at == '"' || *parser->at == '\'' ? read_quoted : read_bare)(parser, error))
        return false;
    parser->total_size += parser->value->len;
    return usage_set_text(parser->env, name, parser->value->str, error);
}

bool env_file_read(const char *path, json_t *env, GError **error)
{
    size_t size = 0;
    g_autofree char *bytes = file_read(path, FILE_SIZE_MAX, &size, error);
    if (!bytes)
        return false;
    g_auto(GStrv) lines = text_lines(bytes, size, error);
    if (!lines)
        return fail_prefix(error, "%s", path);
    g_autofree char *text = g_strjoinv("\n", lines);
    g_autoptr(GString) value = g_string_new(NULL);
    for (Parser parser = {path, text, text, env, value}; *parser.at;
         parser.at += *parser.at == '\n')
        if (!end_line(&parser) && !read_entry(&parser, error))
            return fail_prefix(error, "%s, line %d", path, line_number(&parser));
    return true;
}
