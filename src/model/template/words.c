#include "model/template/words.h"

#include <fnmatch.h>
#include <string.h>

#define NESTING_MAX 16
#define TRIMMED_BYTES_MAX 4096
/* Of one word. A trim costs the pattern's length times the square of the value's. */
#define TRIM_COST_MAX ((size_t)1 << 28)
#define NAME_CHARACTERS G_CSET_A_2_Z G_CSET_a_2_z G_CSET_DIGITS "_"

GPtrArray *words_split(const char *text, char escape)
{
    GPtrArray *words = g_ptr_array_new_with_free_func(g_free);
    for (const char *at = text + strspn(text, " \t"); *at; at += strspn(at, " \t")) {
        const char *start = at;
        for (char quote = 0; *at && (quote || (*at != ' ' && *at != '\t')); at++) {
            if (*at == escape && quote != '\'' && at[1])
                at++;
            else if (*at == quote)
                quote = 0;
            else if (!quote && (*at == '"' || *at == '\''))
                quote = *at;
        }
        g_ptr_array_add(words, g_strndup(start, (size_t)(at - start)));
    }
    return words;
}

typedef struct {
    const char *at;
    WordSyntax syntax;
    char escape;
    const json_t *variables;
    int depth;
    size_t trim_cost;
} Reader;

static bool read_until(Reader *reader, char end, GString *out, GError **error);

/* ${name#pattern} and its three relatives. */
static bool append_trimmed(Reader *reader, GString *out, const char *value, const char *pattern,
                           bool is_prefix, bool is_greedy, GError **error)
{
    size_t length = strlen(value);
    if (length > TRIMMED_BYTES_MAX ||
        (reader->trim_cost += length * length * MAX(strlen(pattern), 1)) > TRIM_COST_MAX)
        return fail(error, ERROR_INVALID, "the values or the patterns are too long to trim");
    for (size_t i = 0; i <= length; i++) {
        size_t cut = is_greedy ? length - i : i;
        g_autofree char *part = g_strndup(is_prefix ? value : value + length - cut, cut);
        if (fnmatch(pattern, part, 0) == 0) {
            g_string_append_len(out, is_prefix ? value + cut : value, (gssize)(length - cut));
            return true;
        }
    }
    g_string_append(out, value);
    return true;
}

/* After "${name". */
static bool read_modifier(Reader *reader, const char *name, GString *out, GError **error)
{
    const char *value = json_get_string(reader->variables, name);
    bool has_colon = *reader->at == ':';
    char modifier = reader->at[has_colon];
    if (!modifier)
        return fail(error, ERROR_INVALID, "a `}` is missing");
    if (!strchr(has_colon ? "-+?" : "-+?#%", modifier))
        return fail(error, ERROR_INVALID, "`${%s%.*s...}` is not supported", name, has_colon + 1,
                    reader->at);
    reader->at += has_colon + 1;
    bool trims = modifier == '#' || modifier == '%';
    bool is_greedy = trims && *reader->at == modifier;
    reader->at += is_greedy;

    g_autoptr(GString) word = g_string_new(NULL);
    if (!read_until(reader, '}', word, error))
        return false;
    if (trims)
        return append_trimmed(reader, out, value ? value : "", word->str, modifier == '#',
                              is_greedy, error);
    bool is_set = value && (*value || !has_colon);
    if (modifier == '?' && !is_set && reader->variables)
        return fail(error, ERROR_INVALID, "%s: %s", name, word->len ? word->str : "is not set");
    if (modifier == '+')
        g_string_append(out, is_set ? word->str : "");
    else
        g_string_append(out, is_set ? value : word->str);
    return true;
}

/* After "$". */
static bool read_variable(Reader *reader, GString *out, GError **error)
{
    bool has_brace = *reader->at == '{';
    reader->at += has_brace;
    size_t length =
        strspn(reader->at, g_ascii_isdigit(*reader->at) ? G_CSET_DIGITS : NAME_CHARACTERS);
    g_autofree char *name = g_strndup(reader->at, length);
    reader->at += length;
    if (length == 0 && has_brace)
        return fail(error, ERROR_INVALID, "`${` needs the name of a variable");
    if (has_brace && *reader->at != '}')
        return read_modifier(reader, name, out, error);
    reader->at += has_brace;
    const char *value = length ? json_get_string(reader->variables, name) : "$";
    g_string_append(out, value ? value : "");
    return true;
}

static void read_escape(Reader *reader, bool is_quoted, GString *out)
{
    char next = *reader->at;
    bool is_document = reader->syntax == WORDS_DOCUMENT;
    bool is_special = next == '$' || next == reader->escape || (next == '"' && !is_document);
    if (!is_special && (is_quoted || is_document))
        g_string_append_c(out, reader->escape);
    else if (next)
        g_string_append_c(out, *reader->at++);
}

static bool read_piece(Reader *reader, char end, GString *out, GError **error)
{
    char next = *reader->at++;
    bool opens_quote = reader->syntax == WORDS_DOCKERFILE && end != '"' && strchr("\"'", next);
    bool is_literal = end == '\'';
    if (!is_literal && next == '$')
        return read_variable(reader, out, error);
    if (!is_literal && opens_quote)
        return read_until(reader, next, out, error);
    if (!is_literal && next == reader->escape)
        read_escape(reader, end == '"', out);
    else
        g_string_append_c(out, next);
    return true;
}

static bool read_until(Reader *reader, char end, GString *out, GError **error)
{
    if (++reader->depth > NESTING_MAX)
        return fail(error, ERROR_INVALID, "variables are nested over %d deep", NESTING_MAX);
    while (*reader->at != end) {
        if (!*reader->at)
            return fail(error, ERROR_INVALID, "a closing %c is missing", end);
        if (!read_piece(reader, end, out, error))
            return false;
        if (out->len > WORD_BYTES_MAX)
            return fail(error, ERROR_INVALID, "a value is over %d bytes", WORD_BYTES_MAX);
    }
    reader->at += end != '\0';
    reader->depth--;
    return true;
}

char *word_expand(const char *word, WordSyntax syntax, char escape, const json_t *variables,
                  GError **error)
{
    if (syntax == WORDS_LITERAL)
        return g_strdup(word);
    Reader reader = {.at = word, .syntax = syntax, .escape = escape, .variables = variables};
    g_autoptr(GString) out = g_string_new(NULL);
    return read_until(&reader, '\0', out, error) ? g_strdup(out->str) : NULL;
}
