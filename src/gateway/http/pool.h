/* The connections to servers that one connection of the guest uses. They all lead where its flow
 * does, and are never shared with another flow. */
#pragma once

#include "gateway/net/flow.h"
#include "http/message.h"

typedef struct PoolEntry PoolEntry;

/* Set the first two. */
typedef struct {
    Flow *flow;
    bool is_tls;

    GQueue entries;
} Pool;

/* One sending of a request. Set the first; it must not move. */
typedef struct {
    HttpMessage *request;
    HttpMessage reply;  /* has the failure, if the connection breaks */
    bool can_retry;     /* after that failure, to send it again would be harmless */
    Upstream *upstream; /* once it is connected */

    PoolEntry *entry;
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
/* Gives the connection back, and makes the attempt as new. */
void attempt_release(Attempt *attempt);

/* These move the bytes of every attempt that has started. */
void pool_receive(Pool *pool);
void pool_send(Pool *pool);
