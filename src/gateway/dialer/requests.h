/* All that a gateway may ask of the dialer. Each call is checked against the rules anew. */
#pragma once

#include "rpc/channel.h"

extern const ChannelMethod gateway_requests[];
