/* Carries builds out. Each runs on a thread of this process and stores no credentials, so one that
 * a restart cuts short has failed. */
#pragma once

#include "control/builds/build.h"

/* Fails the builds that the last process left, and starts collecting garbage. */
bool builds_start(GError **error);
/* Takes `plan`. Not inside a transaction. */
json_t *build_submit(const Caller *caller, const BuildSpec *spec, Plan *plan, GError **error);
