#include "http/server.h"

#include "base/log.h"
#include "base/socket.h"
#include "base/thread.h"
#include "http/exchange.h"
#include "http/tls.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>

#define DEFAULT_MAX_CONNECTIONS 4096
#define LINGER_TIME SECONDS(2)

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
    /* The empty poll lets other fibers run, as reading a fast upload never waits. */
    while (deadline_poll_ms(deadline) > 0 &&
           stream_read(stream, discarded, sizeof discarded, deadline, NULL) > 0)
        deadline_poll(NULL, 0, 0);
}

static void refuse_malformed(const HttpServer *server, Stream *stream, const GError *error)
{
    if (server->on_malformed)
        server->on_malformed(error, server->data);
    g_autoptr(HttpHead) request = http_request_new("GET", "/");
    g_autoptr(HttpHead) response = http_response_new(0);
    HttpExchange exchange = {request, response, stream, .must_close = true, .server = server};
    int status_if_large = error_detail(error, "part") ? 414 : 431;
    http_respond_text(&exchange, error_is(error, ERROR_TOO_LARGE) ? status_if_large : 400, "%s",
                      error->message);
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

static bool serve_request(const HttpServer *server, Stream *stream, Deadline idle_deadline)
{
    if (!stream_has_pending(stream) &&
        deadline_wait_fd(idle_deadline, stream_fd(stream), POLLIN) <= 0) {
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
        deadline = deadline_in(http_idle_timeout(server));
}

/* Probes find a client that vanished while a long response had nothing to send. */
static void tune_socket(int fd)
{
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int){60}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPINTVL, &(int){10}, sizeof(int));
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
