/* Carrying a client's request to a port of a guest, for any front end.
 *
 *     g_autoptr(Ingress) ingress = ingress_begin(exchange, key);
 *     ...check that the client may...
 *     ingress_forward(ingress, port, &hooks, error);
 *
 * Traffic wakes a sandbox whose policy allows it, and keeps it awake. */
#pragma once

#include "control/guest/port.h"
#include "http/proxy.h"

#define INGRESS_MAX_CONNECTIONS 512 /* to one sandbox */

typedef struct Ingress Ingress;

/* From now on, a message for `key` on TOPIC_SESSION or TOPIC_PORT cuts the client's connection.
 * Beginning before the check leaves no moment in which a revocation is missed. This also removes
 * the request's hop-by-hop headers. */
Ingress *ingress_begin(HttpExchange *exchange, const char *key);
void ingress_end(Ingress *ingress);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Ingress, ingress_end)

/* Relays the exchange, WebSocket upgrades included. The front end has taken its own credentials
 * out of the request. After a failure it responds, unless has_responded. A port on which nothing
 * listens is ERROR_UNAVAILABLE with errno=ECONNREFUSED. */
bool ingress_forward(Ingress *ingress, Port port, const HttpProxy *hooks, GError **error);
/* The same for a response that appears on the API's own origin: it can set no cookie there, and
 * a browser gives it an origin of its own. */
bool ingress_forward_confined(Ingress *ingress, Port port, const HttpProxy *hooks, GError **error);
/* Answers a WebSocket handshake, with `protocol` unless NULL, and runs a TCP tunnel in it. */
bool ingress_tunnel(Ingress *ingress, Port port, const char *protocol, bool half_closes,
                    GError **error);

/* Whether the client used https, to us or to a proxy in front of us. */
bool ingress_is_secure(const HttpExchange *exchange);
