/* Ends the TCP connections whose other end did not come along into a restored guest, so that
 * their owners get an error at once rather than wait for ever. */
#pragma once

#include <stdbool.h>

typedef enum {
    FLOWS_AGENT,
    FLOWS_WORKLOAD,
} FlowsNetwork;

/* Call it at boot, from inside that network's namespace. */
void flows_open(FlowsNetwork network);
/* Spares the agent's connection `current`, and all that stay within the guest. */
bool flows_drop_dead(int current);
