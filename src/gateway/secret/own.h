/* The guest's own credentials. With one, it could write to an account of its own on a host that
 * the policy opened for the sake of a secret. */
#pragma once

#include "http/head.h"
#include "model/network/policy.h"

/* Removes those in well-known places, and in the places of the host's credential rules. It spares
 * the headers that the rules in the mask `applying` will set, and tokens that the host has issued.
 */
void own_credentials_drop(HttpHead *request, const NetworkPolicy *policy, const char *host,
                          uint64_t applying);
