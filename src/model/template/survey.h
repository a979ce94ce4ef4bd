/* What a client must know of a Dockerfile before it asks for the build. */
#pragma once

#include "model/template/plan.h"

/* The names of the images or templates that it starts or copies from, given these values for ARG.
 */
GPtrArray *survey_origins(const Plan *plan, json_t *arguments);
/* Whether one of its own steps reads the context. */
bool survey_uses_context(const Plan *plan);
