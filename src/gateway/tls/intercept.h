/* The two TLS sessions of a terminated flow. */
#pragma once

#include "gateway/net/flow.h"

/* Shakes hands with the guest as the flow's name. */
bool intercept_accept(Flow *flow, GError **error);
/* As flow_connect, and then the server has proved that it has the flow's name. */
bool intercept_connect(Flow *flow, GError **error);
