/* Making a guest's tools work with its gateway: the root CA, and placeholders for credentials.
 *
 * A guest gets the root once for each VMM, and only if its policy can make the gateway end TLS. So
 * a create, and a sandbox without a network, pay nothing. A guest that cannot take it, as with a
 * full disk, still runs commands, and the next one tries again. */
#pragma once

#include "control/sandbox/sandbox.h"

/* Before a command in the VMM of `epoch`: installs the root if it is due, and adds to the object
 * `variables`, where what is set already stays. */
void trust_prepare(const Sandbox *sandbox, int64_t epoch, json_t *variables);
/* For the processes that run already, when `policy` is about to become the sandbox's. */
void trust_offer(const Sandbox *sandbox, const json_t *policy);
