/* The methods of rpc/image_methods.h. A blob lies at pool/images/<hex>/blob. */
#pragma once

#include "rpc/rpc.h"

extern const RpcMethod image_methods[];
