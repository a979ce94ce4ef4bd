/* All that a gateway may ask of the dialer. Each call is checked against the rules anew. */
#pragma once

#include "rpc/rpc.h"

extern const RpcMethod gateway_requests[];
