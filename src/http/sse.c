#include "http/sse.h"

#include "base/json.h"

#include <string.h>

struct SseParser {
    SseHandler handle;
    void *context;
    GString *line, *data;
    char *type, *id;
};

bool sse_is_accepted(const HttpHead *request)
{
    return http_header_has_token(request, "Accept", "text/event-stream");
}

bool sse_start(HttpExchange *exchange, int status, GError **error)
{
    http_header_set(exchange->response, "Cache-Control", "no-cache");
    /* Or nginx in front of us would hold events back. */
    http_header_set(exchange->response, "X-Accel-Buffering", "no");
    return http_respond_start(exchange, status, "text/event-stream", HTTP_SIZE_CHUNKED, error);
}

static bool append_field(GString *out, const char *label, const char *value, GError **error)
{
    if (!value)
        return true;
    if (strpbrk(value, "\r\n"))
        return fail(error, ERROR_INTERNAL, "an event holds a line break");
    g_string_append(out, label);
    g_string_append(out, value);
    g_string_append_c(out, '\n');
    return true;
}

bool sse_send(HttpExchange *exchange, const char *type, const char *id, const char *data,
              GError **error)
{
    g_autoptr(GString) out = g_string_sized_new(255);
    if (!append_field(out, "event: ", type, error) || !append_field(out, "id: ", id, error) ||
        !append_field(out, "data: ", data, error))
        return false;
    g_string_append_c(out, '\n');
    return http_write(exchange, out->str, out->len, error);
}

bool sse_send_json(HttpExchange *exchange, const char *type, const char *id, const json_t *data,
                   GError **error)
{
    g_autofree char *text = json_format(data);
    return sse_send(exchange, type, id, text, error);
}

bool sse_keep_alive(HttpExchange *exchange, GError **error)
{
    static const char comment[] = ": keep-alive\n\n";
    return http_write(exchange, comment, sizeof comment - 1, error);
}

SseParser *sse_parser_new(SseHandler handle, void *context)
{
    SseParser *parser = g_new(SseParser, 1);
    *parser = (SseParser){handle, context, g_string_new(NULL), g_string_new(NULL)};
    return parser;
}

void sse_parser_free(SseParser *parser)
{
    if (!parser)
        return;
    g_string_free(parser->line, true);
    g_string_free(parser->data, true);
    g_free(parser->type);
    g_free(parser->id);
    g_free(parser);
}

static bool dispatch(SseParser *parser, GError **error)
{
    g_autofree char *type = g_steal_pointer(&parser->type);
    g_autofree char *id = g_steal_pointer(&parser->id);
    if (parser->data->len == 0)
        return true;
    g_string_truncate(parser->data, parser->data->len - 1);
    bool is_handled =
        parser->handle(type ? type : "message", id, parser->data->str, parser->context, error);
    g_string_truncate(parser->data, 0);
    return is_handled;
}

static void take_field(SseParser *parser, char *name)
{
    char *value = strchrnul(name, ':');
    if (*value)
        *value++ = '\0';
    value += *value == ' ';
    if (g_str_equal(name, "data")) {
        g_string_append(parser->data, value);
        g_string_append_c(parser->data, '\n');
    } else if (g_str_equal(name, "event") || g_str_equal(name, "id")) {
        char **field = name[0] == 'e' ? &parser->type : &parser->id;
        g_free(*field);
        *field = g_strdup(value);
    }
}

static bool take_line(SseParser *parser, GError **error)
{
    GString *line = parser->line;
    if (line->len > 0 && line->str[line->len - 1] == '\r')
        g_string_truncate(line, line->len - 1);
    if (line->len == 0)
        return dispatch(parser, error);
    take_field(parser, line->str);
    g_string_truncate(line, 0);
    return true;
}

bool sse_parser_feed(SseParser *parser, const char *data, size_t size, GError **error)
{
    for (const char *end = data + size; data < end;) {
        const char *feed = memchr(data, '\n', (size_t)(end - data));
        g_string_append_len(parser->line, data, (feed ? feed : end) - data);
        if (parser->line->len + parser->data->len > SSE_MAX_EVENT_SIZE)
            return fail(error, ERROR_TOO_LARGE, "an event is over %d bytes", SSE_MAX_EVENT_SIZE);
        if (feed && !take_line(parser, error))
            return false;
        data = feed ? feed + 1 : end;
    }
    return true;
}
