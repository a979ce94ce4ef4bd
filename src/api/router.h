/* From a request on the one port to its handler. */
#pragma once

#include "api/call.h"

/* An API of its own on the same port. Returns false, having done nothing, for a request that is not
 * for it. */
typedef bool (*FrontEnd)(HttpExchange *exchange);

/* Both are in routes.c, end with NULL, and are tried in order. */
extern const FrontEnd front_ends[];
extern const Route *const route_tables[];

void router_dispatch(HttpExchange *exchange, void *data);

/* True if `path` fits a Route's `pattern`. Adds the parameters to the object `parameters`. */
bool router_match(const char *pattern, const char *path, json_t *parameters);
