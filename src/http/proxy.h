/* Passing an exchange on to another server. */
#pragma once

#include "http/http1.h"

typedef struct {
    /* Optional. Sees each response head (1xx too), stripped, and may change it. If `filter` will
     * change the body's length, it sets body_size to HTTP_SIZE_CHUNKED. */
    bool (*on_response)(HttpHead *response, void *data, GError **error);
    /* Optional. Appends to `out` what the client gets for these bytes of the response's body, or
     * of an upgraded connection. It may hold some back; a last call has size 0. */
    bool (*filter)(const char *bytes, size_t size, GString *out, void *data, GError **error);
    void *data;
    int64_t idle_timeout; /* for http_proxy: with no byte moving either way; 0 for none */
    /* Optional, beside `filter`, which then gets only its last call. It takes as much of the
     * reply's body as it likes, for output that may be far larger than its input. */
    bool (*transform)(HttpMessage *reply, GString *out, void *data, GError **error);
    /* Optional. May change the response's trailers. */
    void (*on_trailers)(HttpHead *trailers, void *data);
} HttpProxy;

/* Whether the upstream's `reply` holds something for which the client's `response` has room. */
bool http_proxy_can_pass(const HttpMessage *reply, const HttpMessage *response);
/* Moves that through the hooks. */
bool http_proxy_pass(const HttpProxy *proxy, HttpMessage *reply, HttpMessage *response,
                     GError **error);

/* Sends exchange->request, which the caller has stripped, to `upstream`, and relays both bodies at
 * once with back-pressure; after a 101 that was asked for, the tunnel. Headers already in
 * exchange->response are added to the answer. After a failure with has_responded still false, the
 * caller responds. A client that leaves ends the relay. */
bool http_proxy(HttpExchange *exchange, Stream *upstream, const HttpProxy *proxy, GError **error);
