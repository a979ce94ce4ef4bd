#pragma once

#include "control/operation/operation.h"

/* Carries it out, as job.h says. False only if the store failed, and it is still to be done. */
bool job_run(Operation *operation, GError **error);
