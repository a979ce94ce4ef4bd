/* A TCP connection from one member of a network to another:
 *
 *     guest -> its gateway -> the api -> the peer's agent -> the port
 *
 * The second leg is one of the connections on which the dialer calls the api; peer.open in
 * rpc/egress_methods.h says how it is given over. The third is that of any port, so the peer may be
 * on any worker. */
#pragma once

#include "base/stream.h"
#include "control/network/networks.h"

typedef struct PeerFlow PeerFlow;

/* ERROR_NOT_FOUND if no peer has that name; ERROR_QUOTA past the limits on open flows. */
PeerFlow *peer_flow_new(const Sandbox *asking, const char *name, uint16_t port, GError **error);
const Peer *peer_flow_peer(const PeerFlow *flow);
/* Takes both, and serves the flow on a thread of its own. */
void peer_flow_start(PeerFlow *flow, Stream *connection);
