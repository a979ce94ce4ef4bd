#pragma once

#include "api/call.h"

/* Reads `true` or `false` from the query. An absent parameter leaves *ret alone. */
bool api_query_bool(const ApiCall *call, const char *name, bool *ret, GError **error);
