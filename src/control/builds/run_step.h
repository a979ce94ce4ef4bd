#pragma once

#include "control/builds/step.h"

/* RUN, with its mounts. */
bool run_step_apply(StepRun *run, GError **error);
