/* Reading heads: a library splits them, and this adds the checks that it leaves out. */
#include "http/head.h"

#include <poll.h>
#include <string.h>

#define MAX_METHOD_LENGTH 32
#define READ_SIZE 4096

/* ---- The adapter to the tokenizer library. */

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

/* Sets the status, version, target and headers of `head` from a whole head. A request's method
 * has been taken off `data` already, since the libraries know only a fixed list. */
static bool tokenize(HttpHead *head, const char *data, size_t size, GError **error)
{
    Tokens tokens = {.head = head};
    const char *problem = run(&tokens, data, size);
    if (problem)
        return fail(error, ERROR_PROTOCOL, "malformed HTTP: %s", problem);
    return (tokens.is_complete && names_http(head, data, size)) ||
           fail(error, ERROR_PROTOCOL, "this is not HTTP/1.0 or HTTP/1.1");
}

static bool fail_oversized(const char *data, GError **error)
{
    error_set(error, ERROR_TOO_LARGE, "the head is over %d bytes", HTTP_MAX_HEAD_SIZE);
    if (!memchr(data, '\n', HTTP_MAX_HEAD_SIZE) && memchr(data, ' ', MAX_METHOD_LENGTH + 1))
        error_add_detail(error, "part", "target");
    return false;
}

/* Parsers disagree about bare CR and LF, NUL and folded lines, so none of them is let through. */
static bool check_lines(const char *data, size_t size, GError **error)
{
    if (size > HTTP_MAX_HEAD_SIZE)
        return fail_oversized(data, error);
    if (memchr(data, '\0', size))
        return fail(error, ERROR_PROTOCOL, "the head holds a NUL");
    const char *end = data + size;
    for (int count = 0; count < HTTP_MAX_HEADERS + 2; count++) {
        const char *feed = memchr(data, '\n', (size_t)(end - data));
        if (!feed || feed == data || memchr(data, '\r', (size_t)(feed - data)) != feed - 1)
            return fail(error, ERROR_PROTOCOL, "a line of the head does not end in CRLF");
        if (*data == ' ' || *data == '\t')
            return fail(error, ERROR_PROTOCOL, "a line of the head starts with white space");
        if (*data == '\r')
            return feed + 1 == end || fail(error, ERROR_PROTOCOL, "the head has an empty line");
        if (count > 0 && !memchr(data, ':', (size_t)(feed - data)))
            return fail(error, ERROR_PROTOCOL, "a header has no colon");
        data = feed + 1;
    }
    return fail(error, ERROR_TOO_LARGE, "there are over %d headers", HTTP_MAX_HEADERS);
}

static bool check_headers(const HttpHead *head, GError **error)
{
    for (size_t i = 0; i < head->header_count; i++)
        if (!http_is_token(head->headers[i].name) || !http_is_header_value(head->headers[i].value))
            return fail(error, ERROR_PROTOCOL, "a header holds a character that is not allowed");
    return true;
}

/* Turns the framing headers into body_size. */
static bool take_framing(HttpHead *head, GError **error)
{
    size_t count =
        http_header_count(head, "Content-Length") + http_header_count(head, "Transfer-Encoding");
    if (count != 1)
        return count == 0 || fail(error, ERROR_PROTOCOL, "the body's length is given twice");
    const char *coding = http_header_get(head, "Transfer-Encoding");
    guint64 length = 0;
    if (coding && (head->is_http_1_0 || g_ascii_strcasecmp(coding, "chunked") != 0))
        return fail(error, ERROR_PROTOCOL, "the only transfer coding is chunked, in HTTP/1.1");
    if (!coding && !g_ascii_string_to_unsigned(http_header_get(head, "Content-Length"), 10, 0,
                                               INT64_MAX, &length, NULL))
        return fail(error, ERROR_PROTOCOL, "Content-Length is not a number");
    head->body_size = coding ? HTTP_SIZE_CHUNKED : (int64_t)length;
    http_header_remove(head, coding ? "Transfer-Encoding" : "Content-Length");
    return true;
}

static bool check_host(const HttpHead *head, GError **error)
{
    size_t count = http_header_count(head, "Host");
    if (count != 1)
        return (count == 0 && head->is_http_1_0) ||
               fail(error, ERROR_PROTOCOL, "a request needs exactly one Host");
    int port = 0;
    g_autofree char *name = http_host_split(http_header_get(head, "Host"), &port);
    return name || fail(error, ERROR_PROTOCOL, "Host is malformed");
}

static bool shorten_absolute_target(HttpHead *head, GError **error)
{
    bool is_https = g_ascii_strncasecmp(head->target, "https://", 8) == 0;
    if (!is_https && g_ascii_strncasecmp(head->target, "http://", 7) != 0)
        return fail(error, ERROR_PROTOCOL, "the target is neither a path nor an HTTP URL");
    const char *authority = head->target + (is_https ? 8 : 7);
    size_t length = strcspn(authority, "/?");
    if (head->is_http_1_0 && !http_header_get(head, "Host")) {
        g_autofree char *implied = g_strndup(authority, length);
        http_header_add(head, "Host", implied);
    }
    const char *host = http_header_get(head, "Host");
    if (!host || strlen(host) != length || g_ascii_strncasecmp(host, authority, length) != 0)
        return fail(error, ERROR_PROTOCOL, "the target names another host than Host does");
    const char *rest = authority + length;
    g_autofree char *target = g_strconcat(*rest == '/' ? "" : "/", rest, NULL);
    http_head_set_target(head, !*rest && g_str_equal(head->method, "OPTIONS") ? "*" : target);
    return true;
}

static bool check_target(HttpHead *head, GError **error)
{
    if (!head->target || strpbrk(head->target, "# \t") || !http_is_header_value(head->target))
        return fail(error, ERROR_PROTOCOL, "the target holds a character that is not allowed");
    if (head->target[0] == '/' ||
        (g_str_equal(head->target, "*") && g_str_equal(head->method, "OPTIONS")))
        return true;
    return shorten_absolute_target(head, error);
}

static bool check_method(const char *method, GError **error)
{
    if (!g_ascii_isalpha(method[0]) || !http_is_token(method) || strlen(method) > MAX_METHOD_LENGTH)
        return fail(error, ERROR_PROTOCOL, "the request does not start with a method");
    return g_ascii_strcasecmp(method, "CONNECT") != 0 ||
           fail(error, ERROR_PROTOCOL, "CONNECT is not served");
}

static bool take_method(const char *data, size_t size, char *ret_method, GError **error)
{
    const char *space = memchr(data, ' ', MIN(size, MAX_METHOD_LENGTH + 1));
    if (space)
        memcpy(ret_method, data, (size_t)(space - data));
    return check_method(ret_method, error);
}

bool http_head_finish(HttpHead *head, GError **error)
{
    return check_headers(head, error) && take_framing(head, error) &&
           (!head->method || (check_method(head->method, error) && check_target(head, error) &&
                              check_host(head, error)));
}

HttpHead *http_request_parse(const char *data, size_t size, GError **error)
{
    char method[MAX_METHOD_LENGTH + 1] = "";
    if (!check_lines(data, size, error) || !take_method(data, size, method, error))
        return NULL;
    g_autoptr(HttpHead) head = http_request_new(method, "");
    size_t skipped = strlen(method);
    bool is_good =
        tokenize(head, data + skipped, size - skipped, error) && http_head_finish(head, error);
    return is_good ? g_steal_pointer(&head) : NULL;
}

HttpHead *http_response_parse(const char *data, size_t size, GError **error)
{
    g_autoptr(HttpHead) head = http_response_new(0);
    bool is_good =
        check_lines(data, size, error) && tokenize(head, data, size, error) &&
        (head->status >= 100 || fail(error, ERROR_PROTOCOL, "the status is below 100")) &&
        http_head_finish(head, error);
    return is_good ? g_steal_pointer(&head) : NULL;
}

/* The size of the head at the start of `text`, or 0. An end of bare LFs counts, so that it is
 * refused at once and not waited on. */
static size_t find_end(const GString *text, size_t from)
{
    const char *end = text->str + text->len;
    for (const char *at = text->str + from; (at = memchr(at, '\n', (size_t)(end - at))); at++) {
        if (at[1] == '\n' || (at[1] == '\r' && at[2] == '\n'))
            return (size_t)(at - text->str) + (at[1] == '\n' ? 2 : 3);
    }
    return 0;
}

static bool check_unfinished(const GString *partial, GError **error)
{
    if (partial->len > 0 && !g_ascii_isalpha(partial->str[0]) && partial->str[0] != '\r')
        return fail(error, ERROR_PROTOCOL, "this is not HTTP");
    return partial->len < HTTP_MAX_HEAD_SIZE || fail_oversized(partial->str, error);
}

int http_head_try_gather(Stream *stream, GString *partial, short *ret_wait, GError **error)
{
    for (;;) {
        char buffer[READ_SIZE];
        ssize_t count = stream_try_read(stream, buffer, sizeof buffer, ret_wait, error);
        if (count == 0)
            error_set(error, ERROR_CLOSED, "the peer closed the connection");
        if (count <= 0)
            return -1;
        size_t searched = partial->len > 2 ? partial->len - 2 : 0;
        g_string_append_len(partial, buffer, count);
        size_t size = find_end(partial, searched);
        if (size == 0 && !check_unfinished(partial, error))
            return -1;
        if (size == 0)
            continue;
        if (size < partial->len)
            stream_unread(stream, partial->str + size, partial->len - size);
        g_string_truncate(partial, size);
        /* Some clients send a stray CRLF after a body. */
        if (g_str_has_prefix(partial->str, "\r\n"))
            g_string_erase(partial, 0, 2);
        return 1;
    }
}

static GString *gather(Stream *stream, Deadline deadline, GError **error)
{
    g_autoptr(GString) partial = g_string_sized_new(511);
    short wait = 0;
    while (http_head_try_gather(stream, partial, &wait, error) < 0) {
        if (!wait)
            return NULL;
        if (deadline_wait_fd(deadline, stream_fd(stream), wait) <= 0) {
            error_set(error, ERROR_TIMEOUT, "timed out waiting for an HTTP head");
            return NULL;
        }
    }
    return g_steal_pointer(&partial);
}

HttpHead *http_request_read(Stream *stream, Deadline deadline, GError **error)
{
    g_autoptr(GString) text = gather(stream, deadline, error);
    return text ? http_request_parse(text->str, text->len, error) : NULL;
}

HttpHead *http_response_read(Stream *stream, Deadline deadline, GError **error)
{
    g_autoptr(GString) text = gather(stream, deadline, error);
    return text ? http_response_parse(text->str, text->len, error) : NULL;
}
