/* Making a guest's tools work with its gateway: the root CA, and placeholders for credentials.
 *
 * A guest gets the root once for each VMM, and only if its policy can make the gateway end TLS. So
 * a sandbox without a network pays nothing, and a pool can do it ahead. A guest that cannot take
 * it, as with a full disk, still runs commands, and the next one tries again. */
#pragma once

#include "control/sandbox/sandbox.h"

/* Before a command in the VMM of `epoch`: installs the root if it is due, and adds to the object
 * `variables`, where what is set already stays. A template's service gets the root whatever the
 * policy, since it loads its authorities once and lives on in sandboxes with any policy. */
void trust_prepare(const Sandbox *sandbox, int64_t epoch, bool is_for_template, json_t *variables);
/* Keeps a command's `overrides`, which may be NULL, from undoing what that added to a list. */
void trust_extend_overrides(const json_t *variables, json_t *overrides);
/* For the processes that run already, when `policy` is about to become the sandbox's. */
void trust_offer(const Sandbox *sandbox, const json_t *policy);

/* For the call that creates the sandbox. Its strings last. */
TrustOffer trust_offer_to_pool(const Sandbox *sandbox);
/* The worker may have restarted, and lost what it was offered. */
void trust_forget_node(const char *node_id);
