/* Passing an exchange on to another server. */
#pragma once

#include "http/server.h"

/* Removes the headers that concern one connection only, and those that Connection names (never
 * Host). Of upgrades, only one to WebSocket is kept. Call this on a request before adding headers
 * of your own, so that the client cannot name those. */
void http_strip_hop_by_hop(HttpHead *head);

typedef struct {
    /* Optional. Sees each response head (1xx too), stripped, and may change it. If `filter` will
     * change the body's length, it sets body_size to HTTP_SIZE_CHUNKED. */
    bool (*on_response)(HttpHead *response, void *data, GError **error);
    /* Optional. Appends to `out` what the client gets for these bytes of the response's body, or
     * of an upgraded connection. It may hold some back; a last call has size 0. */
    bool (*filter)(const char *bytes, size_t size, GString *out, void *data, GError **error);
    void *data;
    int64_t idle_timeout; /* with no byte moving either way; 0 for none */
} HttpProxy;

typedef struct {
    int status;     /* 0 if no final response came */
    bool can_reuse; /* upstream is fit for another request */
    bool can_retry; /* upstream closed unanswered, and sending again would be harmless */
} HttpProxyResult;

/* Sends exchange->request, which the caller has stripped, to `upstream`, and relays both bodies at
 * once with back-pressure; after a 101 that was asked for, the tunnel. Headers already in
 * exchange->response are added to the answer. After a failure with has_responded still false, the
 * caller responds. A client that leaves ends the relay. */
bool http_proxy(HttpExchange *exchange, Stream *upstream, const HttpProxy *proxy,
                HttpProxyResult *ret_result, GError **error);

/* False if a kept connection has been closed, or has sent something unasked. */
bool http_upstream_is_usable(Stream *upstream);
