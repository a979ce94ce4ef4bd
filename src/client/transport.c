#include "client/transport.h"

#include "base/socket.h"
#include "client/endpoint.h"
#include "http/client.h"

#include <errno.h>
#include <poll.h>

#define MAX_RESPONSE_SIZE (64 << 20)
#define BUFFER_SIZE (256 << 10)
#define CONNECT_TIMEOUT SECONDS(10)
/* For a proxy that ignores Expect. */
#define INVITATION_TIMEOUT SECONDS(1)
#define KEEPALIVE_IDLE_SECONDS 15
#define KEEPALIVE_PERIOD_SECONDS 5

typedef struct {
    const ClientRequest *request;
    Stream *stream;
    char *buffer;
    GError *failure;     /* of a callback or a limit; any other is the connection's */
    bool has_taken_data; /* from `upload`, so the request cannot be repeated */
    bool is_cut_short;   /* the server answered before the upload's end */
    bool owes_upload;    /* until its last chunk has been sent */
    bool has_last_chunk;
} Exchange;

Stream *transport_connect(const char *url, GError **error)
{
    g_autofree char *pinned = endpoint_pinned_certificate(url);
    g_autoptr(GError) cause = NULL;
    Stream *stream = http_connect_pinned(url, pinned, deadline_in(CONNECT_TIMEOUT), &cause);
    if (stream) {
        /* Requests have no time-out, since a command may run for days. */
        socket_keep_alive(stream_fd(stream), KEEPALIVE_IDLE_SECONDS, KEEPALIVE_PERIOD_SECONDS);
    } else if (g_str_has_suffix(cause->message, g_strerror(ECONNREFUSED))) {
        error_set(error, ERROR_UNAVAILABLE,
                  "nothing answers at %s: is the daemon (`space serve`) running?", url);
    } else if (error_is(cause, ERROR_PROTOCOL) || error_is(cause, ERROR_INVALID)) {
        error_set(error, ERROR_PROTOCOL, "cannot talk to %s: %s", url, cause->message);
    } else {
        error_set(error, ERROR_UNAVAILABLE, "cannot reach %s: %s", url, cause->message);
    }
    return stream;
}

static void add_header_line(HttpHead *head, const char *line)
{
    g_auto(GStrv) parts = g_strsplit(line, ":", 2);
    http_header_set(head, parts[0], parts[1] ? g_strstrip(parts[1]) : "");
}

/* The head, and the body if that is JSON. */
static GString *format_request(const Transport *transport, const ClientRequest *request,
                               GError **error)
{
    g_autofree char *url = g_strconcat(transport->url, request->path, NULL);
    g_autoptr(HttpHead) head = http_request_for_url(request->method, url, error);
    if (!head)
        return NULL;
    g_autofree char *authorization =
        g_strconcat("Bearer ", request->token ? request->token : transport->token, NULL);
    http_header_add(head, "Authorization", authorization);
    http_header_add(head, "User-Agent", "space/" SPACE_VERSION);
    if (!g_str_equal(request->method, "GET"))
        http_header_add(head, "Idempotency-Key", request->key);
    g_autofree char *body = request->body ? json_format(request->body) : NULL;
    head->body_size = body ? (int64_t)strlen(body) : HTTP_SIZE_ABSENT;
    if (body)
        http_header_add(head, "Content-Type", "application/json");
    if (request->upload) {
        head->body_size = HTTP_SIZE_CHUNKED;
        http_header_add(head, "Expect", "100-continue");
    }
    for (const char *const *line = request->headers; line && *line; line++)
        add_header_line(head, *line);
    g_autoptr(GString) text = g_string_new(NULL);
    if (!http_head_format(head, text, error))
        return NULL;
    return g_string_append(g_steal_pointer(&text), body ? body : "");
}

/* True if a read would not wait: there are bytes, or the connection is over. */
static bool has_news(Stream *stream, Deadline deadline)
{
    for (;;) {
        char byte = 0;
        short events = 0;
        ssize_t count = stream_try_read(stream, &byte, 1, &events, NULL);
        if (count > 0)
            stream_unread(stream, &byte, 1);
        if (count >= 0 || !events)
            return true;
        if (!deadline_wait_fd(deadline, stream_fd(stream), events))
            return false;
    }
}

/* Stops when the server speaks, with a refusal or a late invitation. `chunk` keeps what is unsent.
 */
static bool upload(Exchange *exchange, GString *chunk)
{
    const ClientRequest *request = exchange->request;
    while (exchange->owes_upload && !has_news(exchange->stream, 0)) {
        if (chunk->len > 0) {
            exchange->is_cut_short |=
                !stream_write(exchange->stream, chunk->str, chunk->len, DEADLINE_NEVER, NULL);
            exchange->owes_upload = !exchange->has_last_chunk && !exchange->is_cut_short;
            g_string_truncate(chunk, 0);
            continue;
        }
        exchange->has_taken_data = true;
        ssize_t size =
            request->upload(exchange->buffer, BUFFER_SIZE, request->data, &exchange->failure);
        if (size < 0)
            return false;
        exchange->has_last_chunk = size == 0;
        http_chunk_append(chunk, exchange->buffer, (size_t)size);
    }
    return true;
}

/* Sends the request, and returns the head of the final response. */
static HttpHead *ask(Exchange *exchange, const GString *text, GError **error)
{
    Stream *stream = exchange->stream;
    /* A server that refuses a body for its size does so before it has all of it. */
    exchange->is_cut_short = !stream_write(stream, text->str, text->len, DEADLINE_NEVER, NULL);
    exchange->owes_upload = exchange->request->upload != NULL;
    if (exchange->owes_upload)
        has_news(stream, deadline_in(INVITATION_TIMEOUT));
    g_autoptr(GString) chunk = g_string_new(NULL);
    while (upload(exchange, chunk)) {
        g_autoptr(HttpHead) head = http_response_read(stream, DEADLINE_NEVER, error);
        if (!head || head->status >= 200) {
            exchange->is_cut_short |= exchange->owes_upload;
            return g_steal_pointer(&head);
        }
    }
    return NULL;
}

static bool read_body(Exchange *exchange, const HttpHead *head, GString *text, GError **error)
{
    const ClientRequest *request = exchange->request;
    HttpBody body = http_body_of_response(exchange->stream, head, request->method);
    for (;;) {
        ssize_t size = http_body_read(&body, exchange->buffer, BUFFER_SIZE, DEADLINE_NEVER, error);
        if (size <= 0)
            return size == 0;
        if (request->download && head->status / 100 == 2) {
            if (!request->download(exchange->buffer, (size_t)size, request->data,
                                   &exchange->failure))
                return false;
        } else if (g_string_append_len(text, exchange->buffer, size)->len > MAX_RESPONSE_SIZE) {
            return fail(&exchange->failure, ERROR_TOO_LARGE, "the server's answer is too large");
        }
    }
}

static void explain(const Transport *transport, Exchange *exchange, const GError *cause,
                    GError **error)
{
    if (exchange->failure)
        g_propagate_error(error, exchange->failure);
    else if (!cause)
        error_set(error, ERROR_CLOSED, "the transfer was given up");
    else if (error_is(cause, ERROR_PROTOCOL) || error_is(cause, ERROR_TOO_LARGE))
        error_set(error, ERROR_PROTOCOL, "cannot talk to %s: %s", transport->url, cause->message);
    else
        error_set(error, ERROR_CLOSED, "lost the connection to %s: %s", transport->url,
                  cause->message);
}

HttpHead *transport_exchange(Transport *transport, const ClientRequest *request, GString *body,
                             GError **error)
{
    g_autoptr(GString) text = format_request(transport, request, error);
    if (!text)
        return NULL;
    g_autofree char *buffer = g_malloc(BUFFER_SIZE);
    g_autoptr(Stream) stream = g_steal_pointer(&transport->kept);
    Exchange exchange = {request, stream, buffer};
    g_autoptr(GError) cause = NULL;
    g_autoptr(HttpHead) head = stream && !has_news(stream, 0) ? ask(&exchange, text, &cause) : NULL;
    /* The server may close a kept connection at any time. The request's key makes a repeat safe. */
    if (!head && !exchange.has_taken_data) {
        g_clear_error(&cause);
        stream_free(stream);
        exchange.stream = stream = transport_connect(transport->url, error);
        if (!stream)
            return NULL;
        head = ask(&exchange, text, &cause);
    }
    transport->has_reached_server |= head || error_is(cause, ERROR_CLOSED);
    if (!head || !read_body(&exchange, head, body, &cause)) {
        explain(transport, &exchange, cause, error);
        return NULL;
    }
    if (!exchange.is_cut_short && http_head_keeps_alive(head))
        transport->kept = g_steal_pointer(&stream);
    return g_steal_pointer(&head);
}
