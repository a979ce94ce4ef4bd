#include "http/http1.h"

#include <string.h>

#define READ_SIZE 65536
/* A body up to this size is copied behind its head, to leave in one packet. */
#define COALESCE_SIZE 16384
#define MAX_INTERIM_RESPONSES 16
#define TRAILERS_START "HTTP/1.1 200 OK\r\n"

static bool is_hop_by_hop(const char *name)
{
    static const char *const names[] = {
        "Connection",
        "Keep-Alive",
        "TE",
        "Trailer",
        "Upgrade",
        "HTTP2-Settings",
        "Proxy-Authorization",
        "Proxy-Connection",
        "Proxy-Authenticate",
    };
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++)
        if ((name[0] & ~0x20) == names[i][0] && g_ascii_strcasecmp(name, names[i]) == 0)
            return true;
    return false;
}

void http_strip_hop_by_hop(HttpHead *head)
{
    /* Only WebSocket: after any other switch (h2c, TLS) requests would pass unchecked. */
    bool keeps_upgrade = (head->method || head->status == 101) && http_head_upgrade(head) &&
                         http_header_has_token(head, "Upgrade", "websocket");
    for (size_t i = http_header_get(head, "Connection") ? head->header_count : 0; i-- > 0;) {
        const char *name = head->headers[i].name;
        if (!is_hop_by_hop(name) && g_ascii_strcasecmp(name, "Host") != 0 &&
            http_header_has_token(head, "Connection", name))
            http_header_remove_at(head, i);
    }
    for (size_t i = head->header_count; i-- > 0;)
        if (is_hop_by_hop(head->headers[i].name))
            http_header_remove_at(head, i);
    if (keeps_upgrade) {
        http_header_add(head, "Connection", "Upgrade");
        http_header_add(head, "Upgrade", "websocket");
    }
}

Http1 http1_serve(HttpExchange *exchange, HttpMessage *request, HttpMessage *response)
{
    request->has_ended = http_body_is_done(&exchange->body);
    return (Http1){exchange->stream,
                   request,
                   response,
                   exchange,
                   .has_final_head = true,
                   .staged = g_string_sized_new(511)};
}

Http1 http1_ask(Stream *stream, HttpMessage *request, HttpMessage *response)
{
    return (Http1){stream, response, request, .partial_head = g_string_sized_new(511),
                   .staged = g_string_sized_new(511)};
}

void http1_clear(Http1 *codec)
{
    if (codec->partial_head)
        g_string_free(codec->partial_head, TRUE);
    if (codec->staged)
        g_string_free(codec->staged, TRUE);
    *codec = (Http1){0};
}

bool http1_wants_read(const Http1 *codec)
{
    const HttpBody *body = codec->served ? &codec->served->body : &codec->response_body;
    size_t size = http_message_size(codec->incoming);
    return !codec->incoming->failure &&
           (!codec->has_final_head ||
            (!http_body_is_done(body) && (size == 0 || size < codec->incoming->read_ahead)));
}

/* Malformed ones are dropped, as all would be on their way to a client of HTTP/1.0. */
static HttpHead *parse_trailers(GString *lines)
{
    g_string_append_c(g_string_prepend(lines, TRAILERS_START), '\n');
    HttpHead *trailers = http_response_parse(lines->str, lines->len, NULL);
    if (!trailers)
        return NULL;
    http_strip_hop_by_hop(trailers);
    trailers->status = 0;
    trailers->body_size = HTTP_SIZE_ABSENT;
    return trailers;
}

static bool read_body(Http1 *codec, short *ret_wait, GError **error)
{
    HttpBody *body = codec->served ? &codec->served->body : &codec->response_body;
    GString *buffer = http_message_buffer(codec->incoming);
    size_t used = buffer->len;
    /* A small body gets a small buffer. That of a chunk says nothing of those behind it. */
    size_t room = http_body_is_counted(body) ? MIN(body->remaining, READ_SIZE) : READ_SIZE;
    g_string_set_size(buffer, used + room);
    ssize_t count = http_body_try_read(body, buffer->str + used, room, ret_wait, error);
    g_string_truncate(buffer, used + (size_t)MAX(count, 0));
    codec->incoming->has_ended = http_body_is_done(body);
    if (codec->incoming->has_ended && body->trailers && body->trailers->len > strlen("\r"))
        codec->incoming->trailers = parse_trailers(body->trailers);
    return count >= 0 || *ret_wait;
}

static bool start_tunnel(Http1 *codec, const HttpHead *response, GError **error)
{
    if (!http_head_upgrade(codec->outgoing->head) || !http_head_upgrade(response) ||
        !http1_has_sent_all(codec))
        return fail(error, ERROR_PROTOCOL, "upstream switched to a protocol that nobody asked for");
    codec->response_body = http_body_until_close(codec->stream);
    codec->is_tunnel = true;
    codec->outgoing->has_ended = codec->has_staged_end = codec->is_chunked = false;
    return true;
}

static bool read_head(Http1 *codec, short *ret_wait, GError **error)
{
    GString *text = codec->partial_head;
    if (http_head_try_gather(codec->stream, text, ret_wait, error) < 0)
        return *ret_wait;
    g_autoptr(HttpHead) response = http_response_parse(text->str, text->len, error);
    if (!response)
        return false;
    g_string_truncate(text, 0);
    if (codec->heads_read++ > MAX_INTERIM_RESPONSES)
        return fail(error, ERROR_PROTOCOL, "upstream sent too many interim responses");
    const HttpHead *request = codec->outgoing->head;
    codec->response_body = http_body_of_response(codec->stream, response, request->method);
    codec->response_body.trailers = codec->keeps_trailers ? text : NULL;
    codec->keeps_alive =
        http_head_keeps_alive(response) && !http_header_has_token(request, "Connection", "close") &&
        (response->body_size != HTTP_SIZE_ABSENT || http_body_is_done(&codec->response_body));
    http_strip_hop_by_hop(response);
    if (response->status < 200 && response->status != 101) {
        response->body_size = HTTP_SIZE_ABSENT;
        g_queue_push_tail(&codec->incoming->interim, g_steal_pointer(&response));
        return true;
    }
    if (response->status == 101 && !start_tunnel(codec, response, error))
        return false;
    codec->has_final_head = true;
    codec->incoming->head = g_steal_pointer(&response);
    codec->incoming->has_ended = http_body_is_done(&codec->response_body);
    return true;
}

bool http1_read(Http1 *codec, short *ret_wait, GError **error)
{
    *ret_wait = 0;
    if (!codec->has_final_head) {
        if (!read_head(codec, ret_wait, error))
            return false;
        /* The bytes that came with a head leave with it too. */
        if (!codec->has_final_head || !http1_wants_read(codec) ||
            !stream_has_pending(codec->stream))
            return true;
    }
    return read_body(codec, ret_wait, error);
}

bool http1_wants_write(const Http1 *codec)
{
    const HttpMessage *message = codec->outgoing;
    if (codec->is_deaf || codec->staged->len > 0)
        return !codec->is_deaf;
    if (!codec->has_staged_head)
        return message->head || message->interim.length > 0;
    return http_message_size(message) > 0 || (message->has_ended && !codec->has_staged_end);
}

static bool stage_heads(Http1 *codec, GError **error)
{
    HttpMessage *message = codec->outgoing;
    HttpExchange *served = codec->served;
    while (served && message->interim.length > 0) {
        g_autoptr(HttpHead) interim = g_queue_pop_head(&message->interim);
        if (!served->request->is_http_1_0 && !http_head_format(interim, codec->staged, error))
            return false;
    }
    if (!message->head)
        return true;
    if (served ? !http_exchange_commit(served, message->head, codec->staged, error)
               : !http_head_format(message->head, codec->staged, error))
        return false;
    codec->has_staged_head = true;
    codec->is_chunked = message->head->body_size == HTTP_SIZE_CHUNKED;
    if (served && message->head->status == 101) {
        served->body = http_body_until_close(codec->stream);
        codec->is_tunnel = true;
    }
    return true;
}

static void stage_last_chunk(GString *staged, const HttpHead *trailers)
{
    g_string_append(staged, "0\r\n");
    for (size_t i = 0; trailers && i < trailers->header_count; i++)
        g_string_append_printf(staged, "%s: %s\r\n", trailers->headers[i].name,
                               trailers->headers[i].value);
    g_string_append(staged, "\r\n");
}

static void stage_body(Http1 *codec)
{
    HttpMessage *message = codec->outgoing;
    size_t size = http_message_size(message);
    if (codec->is_chunked && size > 0) {
        size = MIN(size, READ_SIZE);
        http_chunk_append(codec->staged, http_message_bytes(message), size);
        http_message_take(message, size);
    } else if (codec->staged->len > 0 && size <= COALESCE_SIZE) {
        g_string_append_len(codec->staged, http_message_bytes(message), (gssize)size);
        http_message_take(message, size);
    }
    if (!message->has_ended || http_message_size(message) > 0 || codec->has_staged_end)
        return;
    codec->has_staged_end = true;
    if (codec->is_chunked)
        stage_last_chunk(codec->staged, message->trailers);
    else if (codec->is_tunnel && !codec->served)
        stream_end_writing(codec->stream);
}

bool http1_write(Http1 *codec, short *ret_wait, GError **error)
{
    *ret_wait = 0;
    HttpMessage *message = codec->outgoing;
    GString *staged = codec->staged;
    if (staged->len == 0) {
        if (!codec->has_staged_head && !stage_heads(codec, error))
            return false;
        if (codec->has_staged_head)
            stage_body(codec);
    }
    bool is_staged = staged->len > 0;
    const char *bytes = is_staged ? staged->str + codec->staged_sent : http_message_bytes(message);
    size_t size = is_staged ? staged->len - codec->staged_sent : http_message_size(message);
    size_t sent = 0;
    while (sent < size && !*ret_wait && !codec->is_deaf) {
        ssize_t count = stream_try_write(codec->stream, bytes + sent, size - sent, ret_wait,
                                         codec->served ? error : NULL);
        sent += (size_t)MAX(count, 0);
        codec->is_deaf = count < 0 && !*ret_wait;
    }
    if (!is_staged)
        http_message_take(message, sent);
    else if ((codec->staged_sent += sent) == staged->len)
        codec->staged_sent = g_string_truncate(staged, 0)->len;
    return !codec->is_deaf || !codec->served;
}

bool http1_has_sent_all(const Http1 *codec)
{
    return codec->has_staged_end && codec->staged->len == 0;
}

bool http1_can_reuse(const Http1 *codec)
{
    /* The last bytes of a counted body may have gone in the same round as the answer came. */
    bool is_sent = http1_has_sent_all(codec) ||
                   (!codec->is_chunked && codec->has_staged_head && codec->staged->len == 0 &&
                    codec->outgoing->has_ended && http_message_size(codec->outgoing) == 0);
    return is_sent && codec->incoming->has_ended && codec->keeps_alive && !codec->is_tunnel;
}

bool http1_can_retry(const Http1 *codec)
{
    return codec->heads_read == 0 && codec->partial_head->len == 0 &&
           http_request_is_repeatable(codec->outgoing->head);
}

bool http_request_is_repeatable(const HttpHead *request)
{
    static const char *const methods[] = {"GET", "HEAD", "OPTIONS", "PUT", "DELETE", NULL};
    return (request->body_size == HTTP_SIZE_ABSENT || request->body_size == 0) &&
           g_strv_contains(methods, request->method);
}
