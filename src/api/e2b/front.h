/* The E2B API, as a translation onto the core. docs/e2b.md says what a client sees.
 *
 *   traffic.c  requests for a sandbox, which its own tokens guard: envd/ and the guest's ports
 *   rest.c     requests with an API key; each kind of resource has a file with its routes */
#pragma once

#include "base/config.h"
#include "http/server.h"

extern const Setting e2b_settings[];

/* FrontEnds. The first goes before preview_dispatch, and the second after it. */
bool e2b_traffic_dispatch(HttpExchange *exchange);
bool e2b_rest_dispatch(HttpExchange *exchange);
