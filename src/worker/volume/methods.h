/* The methods of rpc/volume_call.h. */
#pragma once

#include "rpc/rpc.h"

extern const RpcMethod volume_methods[];
