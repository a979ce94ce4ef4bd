/* How a sandbox waits in a pool, and how it comes out. */
#pragma once

#include "worker/sandbox/sandbox.h"

/* Does ahead all of a claim that can be, and leaves the sandbox paused. `trust` is the request of
 * a TrustOffer, or NULL. */
bool claim_prepare(HeldSandbox *sandbox, GBytes *trust, GError **error);
/* Makes one that has been given its new id run under it. Whatever the outcome, its folder is no
 * longer `warm_folder`. */
bool claim_make(HeldSandbox *sandbox, const char *warm_folder, GError **error);
/* Goes on with a claim that a crash cut short, if there is one. */
void claim_resume(HeldSandbox *sandbox);
