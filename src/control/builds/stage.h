#pragma once

#include "control/builds/builder.h"

/* Runs the steps of the last stage, and of each that it needs. The result is borrowed. */
const StageState *stages_build(Builder *builder, GError **error);
