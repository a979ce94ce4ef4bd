/* An HTTP/1.1 server with a thread for each connection. A handler gets one exchange, reads the
 * body if it wants it, and responds. */
#pragma once

#include "http/body.h"

#include <openssl/types.h>

typedef struct HttpServer HttpServer;

typedef struct HttpExchange HttpExchange;

struct HttpExchange {
    HttpHead *request;  /* the handler may change it */
    HttpHead *response; /* add headers here before responding */
    Stream *stream;     /* for stream_fd and stream_abort */
    bool is_tls;
    bool has_responded; /* the final head has been sent */
    bool must_close;    /* set it to end the connection after this exchange */
    bool is_patient;    /* set it to let writes wait for as long as the client is there */
    /* Optional: told of the final status just before it is sent. Unset it before its data goes. */
    void (*on_response)(const HttpExchange *exchange, int status, void *data);
    void *on_response_data;

    /* The rest belongs to src/http. */
    const HttpServer *server;
    HttpBody body;
    int64_t unsent; /* of the response's body */
    bool awaits_continue;
    bool is_finished;
    bool wants_event_socket; /* see sse.h */
    struct WebSocket *event_socket;
};

/* A handler that returns without a response causes a 500. One that returns in mid-response cuts
 * the connection, so the client can tell. */
typedef void (*HttpHandler)(HttpExchange *exchange, void *data);

/* A field left 0 takes the default in brackets. */
struct HttpServer {
    HttpHandler handle;
    void *data;
    SSL_CTX *tls;            /* for http_serve */
    int max_connections;     /* for http_serve; more get 503 [4096] */
    int64_t request_timeout; /* for a TLS handshake, and for a head from its first byte [20 s] */
    int64_t idle_timeout;    /* between requests, and for a stalled read or write [120 s] */
    int connection_count;    /* read it with g_atomic_int_get */
};

/* Accepts until `listener` is shut down. `server` must outlive the connections. */
void http_serve(HttpServer *server, int listener);
/* Serves the requests of one connection on this thread. The stream stays the caller's. */
void http_serve_stream(const HttpServer *server, Stream *stream);

/* The status for a head that could not be read. */
int http_malformed_status(const GError *error);

/* The target's path, not decoded. */
char *http_request_path(const HttpHead *request);
/* The first decoded value of a query parameter; *ret_value is NULL if there is none. It need not
 * be UTF-8. A bad escape or a NUL is ERROR_INVALID. */
bool http_request_query(const HttpHead *request, const char *name, char **ret_value,
                        GError **error);

/* The request's body, as http_body_read and http_body_read_all. They send 100 Continue if due. */
ssize_t http_read(HttpExchange *exchange, void *buffer, size_t size, GError **error);
GBytes *http_read_all(HttpExchange *exchange, size_t max_size, GError **error);

/* A whole response in one write. `content_type` may be NULL. For HEAD, bodies are dropped here
 * and below. Failure means that the client is gone, so there is nothing to report. A 401 asks for
 * a bearer token. */
void http_respond(HttpExchange *exchange, int status, const char *content_type, const void *body,
                  size_t size);
void http_respond_json(HttpExchange *exchange, int status, const json_t *body);
/* text/plain, with a newline added. */
void http_respond_text(HttpExchange *exchange, int status, const char *format, ...)
    G_GNUC_PRINTF(3, 4);

/* A streamed response of `size` bytes, or HTTP_SIZE_CHUNKED. Nothing is held back. */
bool http_respond_start(HttpExchange *exchange, int status, const char *content_type, int64_t size,
                        GError **error);
bool http_write(HttpExchange *exchange, const void *data, size_t size, GError **error);
bool http_respond_end(HttpExchange *exchange, GError **error);

/* For a proxy. Makes `response`, with its status and body_size, the exchange's final one: settles
 * its framing and Connection for this client, and appends it to `out`. */
bool http_exchange_commit(HttpExchange *exchange, HttpHead *response, GString *out, GError **error);

/* Sends 101. Until the handler returns, exchange->stream then carries `protocol`. */
bool http_respond_upgrade(HttpExchange *exchange, const char *protocol, GError **error);

/* Never blocks. To wait for it with other things, poll stream_fd for POLLRDHUP. */
bool http_client_is_gone(const HttpExchange *exchange);
