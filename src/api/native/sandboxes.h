/* Sandboxes in the native API's JSON. */
#pragma once

#include "control/sandbox/sandbox.h"

json_t *sandbox_to_json(const Sandbox *sandbox);
/* With null for each part that is not set. */
json_t *resources_to_json(Shape shape);
