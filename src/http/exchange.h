/* What the server and the proxy share about an exchange. Private to src/http. */
#pragma once

#include "http/server.h"

int64_t http_idle_timeout(const HttpServer *server);

/* Makes `response`, with its status and body_size, the exchange's final one: settles its framing
 * and Connection for this client, and appends it to `out`. */
bool http_exchange_commit(HttpExchange *exchange, HttpHead *response, GString *out, GError **error);
