/* Changing a sandbox's shape. See runtime/hardware.h for how a guest takes part. */
#pragma once

#include "worker/sandbox/sandbox.h"

/* Parts of `wanted` that are 0 stay as they are. For one that is running or stopped. */
bool sandbox_resize(HeldSandbox *sandbox, Shape wanted, GError **error);
