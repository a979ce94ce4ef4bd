#pragma once

#include "base/error.h"

/* Narrows the jail's seccomp filter to the calls that a running gateway makes. The sockets that it
 * gets belong to the host's network, so above all it must not connect one, or send to an address.
 */
bool confine_gateway(GError **error);
