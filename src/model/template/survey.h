/* What a client must know of a Dockerfile before it asks for the build. */
#pragma once

#include "model/template/plan.h"

/* The names of the images or templates that it starts or copies from, given these values for ARG.
 */
GPtrArray *survey_origins(const Plan *plan, json_t *arguments);
/* True if a step is sure to read the context. See also PLAN_LACKS_CONTEXT. */
bool survey_uses_context(const Plan *plan);
