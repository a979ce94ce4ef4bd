/* The credential rules of a sandbox that its user has set. Only these get that user's personal
 * credentials: not a colleague's rule, nor a template's, nor one in a colleague's fork.
 *
 * A rule becomes the user's when they add it, and stays so until anyone changes or removes it.
 * Sending back a policy that has the rule already does not adopt it, since clients read a policy,
 * edit a part and write it whole. */
#pragma once

#include "model/network/policy.h"

/* A policy that has just those rules. */
NetworkPolicy *own_rules_load(const char *sandbox_id, GError **error);

/* These run in the transaction that stores the sandbox's policy. */

/* `policy` is in its normal form, and came with the user's create request. It may be NULL. */
bool own_rules_note_create(const char *sandbox_id, const json_t *policy, GError **error);
/* For a fork that the user has asked for. */
bool own_rules_note_fork(const char *parent_id, const char *child_id, GError **error);
bool own_rules_note_update(const char *sandbox_id, const NetworkPolicy *before,
                           const NetworkPolicy *after, bool is_by_user, GError **error);
