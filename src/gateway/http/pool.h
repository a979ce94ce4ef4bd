/* The connections to servers that one connection of the guest uses. They all lead where its flow
 * does, and are never shared with another flow. */
#pragma once

#include "gateway/http/http2.h"
#include "gateway/net/flow.h"

typedef struct PoolEntry PoolEntry;

/* Set the first three. */
typedef struct {
    Flow *flow;
    bool is_tls;
    bool
        is_guest_http2; /* without TLS there is no ALPN, so the server gets what the guest speaks */

    GQueue entries;
    bool dials_in_parallel; /* a connection has turned out not to be one for all */
    bool needs_http1;       /* the server has said so */
} Pool;

/* One sending of a request. Set the first; it must not move. */
typedef struct {
    HttpMessage *request;
    HttpMessage reply;  /* has the failure, if the connection breaks */
    Upstream *upstream; /* once it is connected */

    PoolEntry *entry;
    Http2Stream stream;
    bool is_on_used_connection;
} Attempt;

/* Takes `upstream`, which was connected before the guest's first request. */
void pool_adopt(Pool *pool, Upstream *upstream, bool is_verified);
/* Every attempt must have been released. */
void pool_clear(Pool *pool);

/* Finds or makes a connection for the attempt. With TLS, its server has then proved its name. Fails
 * as upstream_connect does. */
Progress pool_connect(Pool *pool, Attempt *attempt, GError **error);
/* From now on the request goes out, and the reply comes in. */
void attempt_start(Attempt *attempt);
/* After a failure of the reply: to send the request again would be harmless. */
bool attempt_can_retry(const Attempt *attempt);
/* Gives the connection back, and makes the attempt as new. */
void attempt_release(Attempt *attempt);

/* These move the bytes of every attempt that has started. */
void pool_receive(Pool *pool);
void pool_send(Pool *pool);

/* The same for any connection of HTTP/2. */
void http2_receive(Http2 *codec, Transport *transport);
void http2_send(Http2 *codec, Transport *transport);
