#pragma once

#include "control/builds/step.h"

/* COPY and ADD. */
bool copy_step_apply(StepRun *run, GError **error);
