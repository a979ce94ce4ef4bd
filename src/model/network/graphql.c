#include "model/network/graphql.h"

#include "base/json.h"

#include <string.h>

#define NAME_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_"
#define MAX_DEPTH 256

/* These return where the token ends, or NULL. */
static const char *skip_block_string(const char *at)
{
    const char *end = strstr(at + 3, "\"\"\"");
    /* Lexers disagree about an escaped or a longer run of quotes. */
    return end && end[-1] != '\\' && end[3] != '"' ? end + 3 : NULL;
}

static const char *skip_string(const char *at)
{
    for (at++; *at != '"'; at++) {
        at += *at == '\\';
        if (!*at || *at == '\n' || *at == '\r')
            return NULL;
    }
    return at + 1;
}

/* Some lexers end a line at a lone CR or at Unicode's separators, and some do not. */
static const char *skip_comment(const char *at)
{
    for (; *at && *at != '\n'; at = g_utf8_next_char(at)) {
        gunichar character = g_utf8_get_char(at);
        bool is_line_end = character == '\r' && at[1] == '\n';
        if (character == 0x2028 || character == 0x2029 ||
            (g_unichar_iscntrl(character) && character != '\t' && !is_line_end))
            return NULL;
    }
    return at;
}

static const char *skip_token(const char *at)
{
    if (*at == '#')
        return skip_comment(at);
    if (*at == '"')
        return g_str_has_prefix(at, "\"\"\"") ? skip_block_string(at) : skip_string(at);
    size_t size = strspn(at, NAME_CHARACTERS);
    if (size > 0)
        return at + size;
    return strchr(" \t\r\n,!$&().:=@[]{|}+-", *at) ? at + 1 : NULL;
}

static bool is_word(const char *at, const char *end, const char *word)
{
    return (size_t)(end - at) == strlen(word) && g_str_has_prefix(at, word);
}

typedef struct {
    char closers[MAX_DEPTH];
    size_t depth;
    bool is_in_definition;
    bool has_query;
} Document;

static bool take_token(Document *document, const char *at, const char *end)
{
    if (strchr(" \t\r\n,#", *at))
        return true;
    if (!document->is_in_definition) {
        bool is_query = *at == '{' || is_word(at, end, "query");
        if (!is_query && !is_word(at, end, "fragment"))
            return false;
        document->is_in_definition = true;
        document->has_query |= is_query;
    } else if (document->depth == 0 &&
               (is_word(at, end, "mutation") || is_word(at, end, "subscription"))) {
        return false;
    }
    if (strchr("{([", *at)) {
        if (document->depth == MAX_DEPTH)
            return false;
        document->closers[document->depth++] = *at == '{' ? '}' : *at == '(' ? ')' : ']';
    } else if (strchr("})]", *at)) {
        if (document->depth == 0 || document->closers[--document->depth] != *at)
            return false;
        document->is_in_definition = document->depth > 0 || *at != '}';
    }
    return true;
}

bool graphql_document_only_reads(const char *document)
{
    if (!g_utf8_validate(document, -1, NULL))
        return false;
    Document state = {0};
    for (const char *at = document, *end = NULL; *at; at = end) {
        end = skip_token(at);
        if (!end || !take_token(&state, at, end))
            return false;
    }
    return state.has_query && !state.is_in_definition;
}

static bool request_only_reads(const json_t *request)
{
    static const char *const members[] = {"query", "variables", "operationName", "extensions",
                                          NULL};
    const char *query = json_get_string(request, "query");
    const json_t *extensions = json_object_get(request, "extensions");
    return query && json_check_members(request, members, NULL) && !json_is_string(extensions) &&
           !json_object_get(extensions, "persistedQuery") && graphql_document_only_reads(query);
}

bool graphql_body_only_reads(const char *body, size_t size)
{
    auto_json json_t *json = json_parse_untrusted(body, size, NULL);
    if (!json_is_array(json))
        return request_only_reads(json);
    for (size_t i = 0; i < json_array_size(json); i++)
        if (!request_only_reads(json_array_get(json, i)))
            return false;
    return json_array_size(json) > 0;
}
