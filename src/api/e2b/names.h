/* E2B's names for templates, as ours. A template's id is its name. */
#pragma once

#include "api/call.h"
#include "model/template_reference.h"

#define E2B_DEFAULT_TAG "default" /* our `latest` */

const char *e2b_tag_to_ours(const char *tag);
/* Reads `[team/]name[:tag]`. */
bool e2b_name_parse(const char *text, TemplateReference *ret, GError **error);
/* The same for one that is to be read: `base` is the seed, unless the caller has built its own,
 * and a buildID may stand in the place of a tag. */
bool e2b_name_resolve(const Caller *caller, const char *text, TemplateReference *ret,
                      GError **error);
char *e2b_name_format(const TemplateReference *reference);

/* Borrowed: an id of ours as a buildID, which the SDKs insist is a UUID. */
const char *e2b_build_id(const char *id);
/* NULL is a build that has no steps yet. */
const char *e2b_build_status(const json_t *build);

/* The rows of the caller's snapshots with this id or name, newest first. `name`, `sandbox_id` and
 * `before_id` may be NULL. */
json_t *e2b_snapshots_named(const Caller *caller, const char *name, const char *sandbox_id,
                            const char *before_id, GError **error);
bool e2b_name_check_for_snapshot(const Caller *caller, const char *text, GError **error);
/* What a create's `templateID` stands for, as SandboxSpec.template. */
char *e2b_name_for_create(const Caller *caller, const char *text, GError **error);
