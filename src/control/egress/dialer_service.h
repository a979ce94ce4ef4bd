/* Answering a worker's dialer: the API_ methods of rpc/egress_methods.h. */
#pragma once

#include "base/error.h"

/* Keeps connections open to the node for as long as it is ours. Safe to repeat. */
bool dialer_service_start(const char *node_id, GError **error);
