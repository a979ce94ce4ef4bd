/* E2B's build steps, as a plan. */
#pragma once

#include "api/call.h"
#include "control/template/template.h"
#include "model/template/plan.h"

/* A Step.place or a Stage.place is what E2B calls the step: "base", or its number.
 * *ret_parent is the release that it starts from, or NULL for an image. */
Plan *e2b_plan_read(const Caller *caller, const json_t *body, Release **ret_parent, GError **error);
/* The blob that holds the files of a COPY. */
char *e2b_blob_name(const char *files_hash);
