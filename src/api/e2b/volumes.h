/* E2B's volumes are the organization's own. */
#pragma once

#include "api/call.h"

/* A create's `volumeMounts`, as a SandboxSpec has them. */
json_t *e2b_volume_mounts_read(const json_t *body, GError **error);
json_t *e2b_volume_mounts_to_json(const SandboxSpec *spec);
