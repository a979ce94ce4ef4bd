/* The archive methods of rpc/cluster_methods.h, and a sandbox's coming and going. */
#pragma once

#include "rpc/rpc.h"

extern const RpcMethod moving_methods[];
void moving_use_link(const char *socket_path);
