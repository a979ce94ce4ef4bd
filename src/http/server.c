#include "http/server.h"

#include "base/json.h"
#include "base/log.h"
#include "base/socket.h"
#include "base/thread.h"
#include "http/tls.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <string.h>

#define DEFAULT_MAX_CONNECTIONS 4096
#define LINGER_TIME SECONDS(2)
/* A body up to this size is copied behind its head, to leave in one packet. */
#define COALESCE_SIZE 16384

/* ---- One exchange. */

static int64_t idle_timeout(const HttpServer *server)
{
    return server->idle_timeout ? server->idle_timeout : SECONDS(120);
}

static Deadline idle_deadline(const HttpExchange *exchange)
{
    return deadline_in(idle_timeout(exchange->server));
}

static bool send_bytes(HttpExchange *exchange, const void *data, size_t size, GError **error)
{
    Deadline deadline = exchange->is_patient ? DEADLINE_NEVER : idle_deadline(exchange);
    if (stream_write(exchange->stream, data, size, deadline, error))
        return true;
    /* Part of it may have gone out, so nothing may follow. */
    stream_abort(exchange->stream);
    exchange->must_close = true;
    return false;
}

char *http_request_path(const HttpHead *request)
{
    return g_strndup(request->target, strcspn(request->target, "?"));
}

static char *decode_query_part(const char *text, size_t length)
{
    g_autofree char *copy = g_strndup(text, length);
    return g_uri_unescape_string(g_strdelimit(copy, "+", ' '), NULL);
}

bool http_request_query(const HttpHead *request, const char *name, char **ret_value, GError **error)
{
    *ret_value = NULL;
    for (const char *pair = strchr(request->target, '?'); pair; pair = strchr(pair, '&')) {
        pair++;
        size_t key_length = strcspn(pair, "=&");
        g_autofree char *key = decode_query_part(pair, key_length);
        if (g_strcmp0(key, name) != 0)
            continue;
        const char *value = pair + key_length + (pair[key_length] == '=');
        *ret_value = decode_query_part(value, strcspn(value, "&"));
        return *ret_value ||
               fail(error, ERROR_INVALID, "the query's %s has a bad escape or a NUL", name);
    }
    return true;
}

static bool invite_body(HttpExchange *exchange, GError **error)
{
    static const char invitation[] = "HTTP/1.1 100 Continue\r\n\r\n";
    bool is_due = exchange->awaits_continue && !exchange->has_responded;
    exchange->awaits_continue = false;
    return !is_due || send_bytes(exchange, invitation, sizeof invitation - 1, error);
}

ssize_t http_read(HttpExchange *exchange, void *buffer, size_t size, GError **error)
{
    if (!invite_body(exchange, error))
        return -1;
    return http_body_read(&exchange->body, buffer, size, idle_deadline(exchange), error);
}

GBytes *http_read_all(HttpExchange *exchange, size_t max_size, GError **error)
{
    if (exchange->body.remaining <= max_size && !invite_body(exchange, error))
        return NULL;
    return http_body_read_all(&exchange->body, max_size, idle_deadline(exchange), error);
}

static const char *present_date(void)
{
    static _Thread_local int64_t formatted_at = -1;
    static _Thread_local char text[HTTP_DATE_SIZE];
    int64_t now = clock_now() / SECONDS(1);
    if (now != formatted_at)
        http_date_format(now, text);
    formatted_at = now;
    return text;
}

bool http_exchange_commit(HttpExchange *exchange, HttpHead *response, GString *out, GError **error)
{
    bool is_old = exchange->request->is_http_1_0;
    bool has_body = http_response_has_body(response->status, exchange->request->method);
    if (response->status == 101 || response->status == 204 ||
        (response->body_size < 0 && (is_old || !has_body)))
        response->body_size = HTTP_SIZE_ABSENT;
    else if (response->body_size < 0)
        response->body_size = HTTP_SIZE_CHUNKED;
    if (response->status == 101 || (has_body && response->body_size == HTTP_SIZE_ABSENT) ||
        !http_body_is_done(&exchange->body))
        exchange->must_close = true;
    if (response->status != 101 && (exchange->must_close || is_old))
        http_header_set(response, "Connection", exchange->must_close ? "close" : "keep-alive");
    if (response->status != 101 && !http_header_get(response, "Date"))
        http_header_add(response, "Date", present_date());
    if (!http_head_format(response, out, error))
        return false;
    if (exchange->on_response)
        exchange->on_response(exchange, response->status, exchange->on_response_data);
    exchange->has_responded = true;
    exchange->unsent = response->body_size;
    return true;
}

static bool commit_own(HttpExchange *exchange, int status, const char *content_type, int64_t size,
                       GString *out, GError **error)
{
    if (exchange->has_responded)
        return fail(error, ERROR_INTERNAL, "the request has been answered already");
    exchange->response->status = status;
    /* A 304's length would be taken for that of the copy that the client has. */
    exchange->response->body_size = status == 304 ? HTTP_SIZE_ABSENT : size;
    if (status == 401)
        http_header_set(exchange->response, "WWW-Authenticate", "Bearer");
    if (content_type)
        http_header_set(exchange->response, "Content-Type", content_type);
    return http_exchange_commit(exchange, exchange->response, out, error);
}

static bool sends_body(const HttpExchange *exchange)
{
    return http_response_has_body(exchange->response->status, exchange->request->method);
}

void http_respond(HttpExchange *exchange, int status, const char *content_type, const void *body,
                  size_t size)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(GString) out = g_string_sized_new(511);
    if (!commit_own(exchange, status, content_type, (int64_t)size, out, &error)) {
        log_warning("cannot respond: %s", error->message);
        return;
    }
    size_t unsent = sends_body(exchange) ? size : 0;
    if (unsent > 0 && unsent <= COALESCE_SIZE) {
        g_string_append_len(out, body, (gssize)unsent);
        unsent = 0;
    }
    exchange->is_finished =
        send_bytes(exchange, out->str, out->len, NULL) && send_bytes(exchange, body, unsent, NULL);
}

void http_respond_json(HttpExchange *exchange, int status, const json_t *body)
{
    g_autofree char *text = json_format(body);
    http_respond(exchange, status, "application/json", text, strlen(text));
}

void http_respond_text(HttpExchange *exchange, int status, const char *format, ...)
{
    g_autoptr(GString) text = g_string_new(NULL);
    va_list arguments;
    va_start(arguments, format);
    g_string_vprintf(text, format, arguments);
    va_end(arguments);
    g_string_append_c(text, '\n');
    http_header_set(exchange->response, "X-Content-Type-Options", "nosniff");
    http_respond(exchange, status, "text/plain; charset=utf-8", text->str, text->len);
}

bool http_respond_start(HttpExchange *exchange, int status, const char *content_type, int64_t size,
                        GError **error)
{
    g_autoptr(GString) out = g_string_sized_new(511);
    return commit_own(exchange, status, content_type, size, out, error) &&
           send_bytes(exchange, out->str, out->len, error);
}

static bool send_chunk(HttpExchange *exchange, const void *data, size_t size, GError **error)
{
    g_autoptr(GString) out = g_string_sized_new(size + 24);
    http_chunk_append(out, data, size);
    return send_bytes(exchange, out->str, out->len, error);
}

bool http_write(HttpExchange *exchange, const void *data, size_t size, GError **error)
{
    if (size == 0 || !sends_body(exchange))
        return true;
    if (exchange->unsent == HTTP_SIZE_CHUNKED)
        return send_chunk(exchange, data, size, error);
    if (exchange->unsent >= 0) {
        if (size > (uint64_t)exchange->unsent)
            return fail(error, ERROR_INTERNAL, "the body is longer than was announced");
        exchange->unsent -= (int64_t)size;
    }
    return send_bytes(exchange, data, size, error);
}

bool http_respond_end(HttpExchange *exchange, GError **error)
{
    if (exchange->is_finished || !sends_body(exchange))
        exchange->is_finished = true;
    else if (exchange->unsent == HTTP_SIZE_CHUNKED)
        exchange->is_finished = send_chunk(exchange, NULL, 0, error);
    else
        exchange->is_finished = exchange->unsent <= 0 ||
                                fail(error, ERROR_INTERNAL, "the body is shorter than announced");
    return exchange->is_finished;
}

bool http_respond_upgrade(HttpExchange *exchange, const char *protocol, GError **error)
{
    http_header_set(exchange->response, "Connection", "Upgrade");
    http_header_set(exchange->response, "Upgrade", protocol);
    return invite_body(exchange, error) &&
           http_respond_start(exchange, 101, NULL, HTTP_SIZE_ABSENT, error) &&
           http_respond_end(exchange, error);
}

bool http_client_is_gone(const HttpExchange *exchange)
{
    return deadline_wait_fd(0, stream_fd(exchange->stream), POLLRDHUP) != 0;
}

/* ---- Connections. */

typedef struct {
    HttpServer *server;
    Stream *stream;
} Connection;

static Deadline request_deadline(const HttpServer *server)
{
    return deadline_in(server->request_timeout ? server->request_timeout : SECONDS(20));
}

/* Closing with unread input resets the connection, and the client could lose our answer. */
static void linger(Stream *stream)
{
    stream_end_writing(stream);
    Deadline deadline = deadline_in(LINGER_TIME);
    char discarded[4096];
    while (deadline_poll_ms(deadline) > 0 &&
           stream_read(stream, discarded, sizeof discarded, deadline, NULL) > 0)
        continue;
}

int http_malformed_status(const GError *error)
{
    if (!error_is(error, ERROR_TOO_LARGE))
        return 400;
    return error_detail(error, "part") ? 414 : 431;
}

static void refuse_malformed(const HttpServer *server, Stream *stream, const GError *error)
{
    g_autoptr(HttpHead) request = http_request_new("GET", "/");
    g_autoptr(HttpHead) response = http_response_new(0);
    HttpExchange exchange = {request, response, stream, .must_close = true, .server = server};
    http_respond_text(&exchange, http_malformed_status(error), "%s", error->message);
    linger(stream);
}

/* True if the connection can carry another request. */
static bool run_exchange(const HttpServer *server, Stream *stream, HttpHead *request)
{
    g_autoptr(HttpHead) response = http_response_new(0);
    HttpExchange exchange = {
        .request = request,
        .response = response,
        .stream = stream,
        .is_tls = server->tls != NULL,
        .must_close = !http_head_keeps_alive(request),
        .server = server,
        .body = http_body_of_request(stream, request),
        .awaits_continue =
            !request->is_http_1_0 && http_header_has_token(request, "Expect", "100-continue"),
    };
    server->handle(&exchange, server->data);
    if (!exchange.has_responded) {
        response->header_count = 0;
        http_respond_text(&exchange, 500, "the request could not be answered");
    }
    if (exchange.is_finished && exchange.must_close)
        linger(stream);
    return exchange.is_finished && !exchange.must_close;
}

static bool serve_request(const HttpServer *server, Stream *stream, Deadline deadline)
{
    if (!stream_has_pending(stream) && deadline_wait_fd(deadline, stream_fd(stream), POLLIN) <= 0) {
        stream_end_writing(stream); /* TLS says that it closes; after a cut response it does not */
        return false;
    }
    g_autoptr(GError) error = NULL;
    g_autoptr(HttpHead) request = http_request_read(stream, request_deadline(server), &error);
    if (error_is(error, ERROR_PROTOCOL) || error_is(error, ERROR_TOO_LARGE))
        refuse_malformed(server, stream, error);
    else if (!request)
        stream_end_writing(stream);
    return request && run_exchange(server, stream, request);
}

void http_serve_stream(const HttpServer *server, Stream *stream)
{
    Deadline deadline = request_deadline(server);
    while (serve_request(server, stream, deadline))
        deadline = deadline_in(idle_timeout(server));
}

/* Probes find a client that vanished while a long response had nothing to send. */
static void tune_socket(int fd)
{
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    socket_keep_alive(fd, 60, 10);
}

static void connection_free(Connection *connection)
{
    stream_free(connection->stream);
    g_atomic_int_add(&connection->server->connection_count, -1);
    g_free(connection);
}

static void *run_connection(void *data)
{
    Connection *connection = data;
    const HttpServer *server = connection->server;
    g_autoptr(GError) error = NULL;
    tune_socket(stream_fd(connection->stream));
    if (!server->tls ||
        tls_accept(connection->stream, server->tls, request_deadline(server), &error))
        http_serve_stream(server, connection->stream);
    else
        log_debug("%s", error->message);
    connection_free(connection);
    return NULL;
}

static void refuse_busy(Connection *connection)
{
    static const char answer[] = "HTTP/1.1 503 Service Unavailable\r\nRetry-After: 1\r\n"
                                 "Connection: close\r\nContent-Length: 21\r\n\r\n"
                                 "too many connections\n";
    if (!connection->server->tls)
        stream_write(connection->stream, answer, sizeof answer - 1, 0, NULL);
    connection_free(connection);
}

void http_serve(HttpServer *server, int listener)
{
    int limit = server->max_connections ? server->max_connections : DEFAULT_MAX_CONNECTIONS;
    for (int fd; (fd = socket_accept(listener)) >= 0;) {
        Connection *connection = g_new(Connection, 1);
        *connection = (Connection){server, stream_new(fd)};
        if (g_atomic_int_add(&server->connection_count, 1) >= limit ||
            !thread_start("http", run_connection, connection, NULL))
            refuse_busy(connection);
    }
}
