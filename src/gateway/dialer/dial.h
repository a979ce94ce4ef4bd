/* Resolves and connects, checking each address just before it is used. */
#pragma once

#include "model/network/verdict.h"

/* Turns a denial into ERROR_FORBIDDEN with its rule and reason. `subject` may be NULL. */
bool verdict_enforce(const Verdict *verdict, const char *subject, GError **error);

/* A connected socket for a route that the rules allow, or -1. *ret_peer gets the address, unless a
 * proxy chose it. */
int dial_route(const NetworkRules *rules, const EgressRoute *route, bool is_by_name,
               char **ret_peer, GError **error);
