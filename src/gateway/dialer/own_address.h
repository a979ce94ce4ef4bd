#pragma once

#include "base/error.h"
#include "model/network/address.h"

/* Whether the address, or the one that it wraps, is this host's own or a broadcast address of its
 * networks. It asks the routing table each time, because addresses come and go. */
bool own_address_check(const Address *address, bool *ret_is_own, GError **error);
