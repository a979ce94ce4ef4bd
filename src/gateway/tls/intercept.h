/* The TLS handshakes of a terminated flow: one with the guest, and one with each upstream. */
#pragma once

#include "gateway/net/flow.h"
#include "gateway/tls/trust.h"

typedef enum {
    ALPN_NONE,
    ALPN_HTTP1,
    ALPN_HTTP2,
} AlpnProtocol;

/* Starts as zeros, and must not move. */
typedef struct {
    bool offers_http2; /* to an upstream; the guest is always offered it */
    bool is_done;
    AlpnProtocol protocol;

    SSL *ssl;
    Deadline deadline; /* 0 until it has begun */
    bool has_waited;
    TrustQuery trust;
} Handshake;

void handshake_clear(Handshake *handshake);

/* Shakes hands with the guest as the flow's name. */
Progress intercept_accept(Flow *flow, Handshake *handshake, GError **error);
/* As upstream_connect, and then the server has proved that it has the flow's name. */
Progress intercept_connect(Upstream *upstream, Handshake *handshake, GError **error);
