/* Which workers can serve a sandbox. An older one ignores what it does not know, so whatever asks
 * for something newer must be kept from it: placed elsewhere, or refused. */
#pragma once

#include "model/sandbox_spec.h"

/* The least WorkerProtocol that carries out all of the spec. */
int64_t protocol_of_spec(const SandboxSpec *spec);
/* ERROR_PRECONDITION, with the remedy, if that node is too old for it. */
bool protocol_check(const char *node_id, const SandboxSpec *spec, GError **error);
