/* Preview addresses: <port>-<sandbox>.<domain>. Each port has an origin of its own there, where
 * no API is served. */
#pragma once

#include "base/config.h"
#include "control/guest/port.h"
#include "http/server.h"

extern const Setting preview_settings[];
bool preview_check_settings(GError **error);

/* If `host`, a Host value, has that form, returns the <sandbox> part. A <port> out of range is 0.
 */
char *preview_split_host(const char *host, uint16_t *ret_port);
/* Answers a request to such a host, and returns true; else returns false. */
bool preview_dispatch(HttpExchange *exchange);

/* The <domain>, with the TCP port by which this client has reached us. */
char *preview_domain(const HttpExchange *exchange);
/* The port's address, with the scheme and TCP port by which this client has reached us. */
char *preview_origin(const HttpExchange *exchange, Port port);
/* A link that lets one browser in, once, and takes it to `path`. */
char *preview_link(const HttpExchange *exchange, const Caller *caller, Port port, const char *path,
                   GError **error);
