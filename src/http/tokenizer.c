#include "http/tokenizer.h"

#include <string.h>

#ifdef HAVE_LLHTTP
#include <llhttp.h>
typedef llhttp_t Parser;
typedef llhttp_settings_t Settings;
#else
#include <http_parser.h>
typedef http_parser Parser;
typedef http_parser_settings Settings;
#endif

/* The head arrives in one piece, so each callback gets a whole token. */
typedef struct {
    HttpHead *head;
    bool is_complete;
} Tokens;

static const char *keep(HttpHead *head, const char *text, size_t size)
{
    return g_string_chunk_insert_len(head->strings, text, (gssize)size);
}

static int on_url(Parser *parser, const char *text, size_t size)
{
    HttpHead *head = ((Tokens *)parser->data)->head;
    head->target = keep(head, text, size);
    return 0;
}

static int on_header_field(Parser *parser, const char *text, size_t size)
{
    HttpHead *head = ((Tokens *)parser->data)->head;
    http_header_append_owned(head, keep(head, text, size), "");
    return 0;
}

static int on_header_value(Parser *parser, const char *text, size_t size)
{
    HttpHead *head = ((Tokens *)parser->data)->head;
    while (size > 0 && (text[size - 1] == ' ' || text[size - 1] == '\t'))
        size--;
    head->headers[head->header_count - 1].value = keep(head, text, size);
    return 0;
}

static int on_headers_complete(Parser *parser)
{
    Tokens *tokens = parser->data;
    tokens->head->status = tokens->head->method ? 0 : parser->status_code;
    tokens->head->is_http_1_0 = parser->http_minor == 0;
    tokens->is_complete = parser->http_major == 1 && parser->http_minor <= 1;
    return -1; /* Bodies are not the library's business. */
}

static const Settings settings = {
    .on_url = on_url,
    .on_header_field = on_header_field,
    .on_header_value = on_header_value,
    .on_headers_complete = on_headers_complete,
};

#ifdef HAVE_LLHTTP
static const char *run(Tokens *tokens, const char *data, size_t size)
{
    Parser parser;
    llhttp_init(&parser, tokens->head->method ? HTTP_REQUEST : HTTP_RESPONSE, &settings);
    parser.data = tokens;
    if (tokens->head->method)
        llhttp_execute(&parser, "GET", 3);
    llhttp_errno_t result = llhttp_execute(&parser, data, size);
    return result == HPE_OK || result == HPE_CB_HEADERS_COMPLETE ? NULL
                                                                 : llhttp_get_error_reason(&parser);
}
#else
static const char *run(Tokens *tokens, const char *data, size_t size)
{
    Parser parser = {.data = tokens};
    http_parser_init(&parser, tokens->head->method ? HTTP_REQUEST : HTTP_RESPONSE);
    if (tokens->head->method)
        http_parser_execute(&parser, &settings, "GET", 3);
    http_parser_execute(&parser, &settings, data, size);
    enum http_errno result = HTTP_PARSER_ERRNO(&parser);
    return result == HPE_OK || result == HPE_CB_headers_complete ? NULL
                                                                 : http_errno_description(result);
}
#endif

/* http_parser, as Debian builds it, takes any three bytes for the TTP. */
static bool names_http(const HttpHead *head, const char *data, size_t size)
{
    const char *line_end = memchr(data, '\r', size);
    size_t length = strlen("HTTP/1.1");
    return line_end && (size_t)(line_end - data) >= length &&
           memcmp(head->method ? line_end - length : data, "HTTP/", strlen("HTTP/")) == 0;
}

bool http_tokenize(HttpHead *head, const char *data, size_t size, GError **error)
{
    Tokens tokens = {.head = head};
    const char *problem = run(&tokens, data, size);
    if (problem)
        return fail(error, ERROR_PROTOCOL, "malformed HTTP: %s", problem);
    return (tokens.is_complete && names_http(head, data, size)) ||
           fail(error, ERROR_PROTOCOL, "this is not HTTP/1.0 or HTTP/1.1");
}
