#include "http/sse.h"

#include "base/json.h"
#include "http/websocket.h"

#include <string.h>

#define EVENTS_PROTOCOL "events"
#define TOKEN_PROTOCOL_PREFIX "bearer."
#define SEND_TIMEOUT SECONDS(120)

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

void sse_allow_websocket(HttpExchange *exchange)
{
    HttpHead *request = exchange->request;
    if (!websocket_is_requested(request))
        return;
    g_auto(GStrv) protocols = websocket_protocols(request);
    if (!g_strv_contains((const char *const *)protocols, EVENTS_PROTOCOL))
        return;
    exchange->wants_event_socket = true;
    http_header_set(request, "Accept", "text/event-stream");
    for (char **protocol = protocols; *protocol; protocol++) {
        if (!g_str_has_prefix(*protocol, TOKEN_PROTOCOL_PREFIX))
            continue;
        g_autofree char *value =
            g_strconcat("Bearer ", *protocol + strlen(TOKEN_PROTOCOL_PREFIX), NULL);
        http_header_set(request, "Authorization", value);
        break;
    }
}

void sse_close_websocket(HttpExchange *exchange)
{
    if (exchange->event_socket)
        websocket_close(exchange->event_socket, WEBSOCKET_NORMAL);
    g_clear_pointer(&exchange->event_socket, websocket_free);
}

bool sse_read_websocket(HttpExchange *exchange)
{
    g_autoptr(GError) cause = NULL;
    g_autoptr(GBytes) ignored = websocket_receive(exchange->event_socket, NULL, 0, &cause);
    return ignored || error_is(cause, ERROR_TIMEOUT);
}

static bool send_text(HttpExchange *exchange, const char *text, size_t size, GError **error)
{
    return exchange->event_socket ? websocket_send(exchange->event_socket, WEBSOCKET_TEXT, text,
                                                   size, deadline_in(SEND_TIMEOUT), error)
                                  : http_write(exchange, text, size, error);
}

bool sse_start(HttpExchange *exchange, int status, GError **error)
{
    if (exchange->wants_event_socket) {
        exchange->event_socket = websocket_accept(exchange, EVENTS_PROTOCOL, error);
        return exchange->event_socket != NULL;
    }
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
    return send_text(exchange, out->str, out->len, error);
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
    return send_text(exchange, comment, sizeof comment - 1, error);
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
