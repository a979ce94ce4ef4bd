/* The steps that change only an image's ImageConfig: STEP_CMD and those after it. */
#pragma once

#include "model/template/plan.h"

/* Returns `json`, an ImageConfig in the codec's form or NULL, as it is after the step. `words` are
 * the step's, expanded, and for CMD and ENTRYPOINT with any shell before them. */
json_t *config_step_apply(const json_t *json, const Step *step, json_t *words, GError **error);
