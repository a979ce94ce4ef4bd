/* HTTP from the guest. Each request is decided by itself, and written anew for the upstream. */
#pragma once

#include "gateway/net/flow.h"

/* `is_terminated` says that the guest's TLS ends here, so every Host must be the flow's name. */
void web_serve(Flow *flow, bool is_terminated);

/* Normalises an SNI, or a Host without its port. An address or a single label is no fault, but
 * matches no domain rule: then *ret_name is NULL. */
bool web_read_name(const char *text, size_t size, char **ret_name, GError **error);
