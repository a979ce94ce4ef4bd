/* Managing templates, releases and tags. template.h finds the release for a sandbox.
 *
 * A template is a row of {id, name, organization_id, [description], [auto_lifecycle_json],
 * [network_policy_json], created_at, updated_at}; a shared one has an empty organization_id, and
 * cannot be changed. Sandboxes copy what they need, so no change here reaches one that exists. */
#pragma once

#include "control/tenancy/auth.h"
#include "model/fields.h"

#define RELEASE_ID_PREFIX "rel_"

/* For each, NULL leaves it as it is and JSON null takes it away. */
typedef struct {
    json_t *description;
    json_t *auto_lifecycle, *network_policy; /* in normal form */
} TemplateChange;

/* These two add `releases`, newest first: rows of {id, digest, [snapshot_id], [shape_json],
 * [size_bytes], [env_json], [default_user], [workdir], [config_json],
 * created_at, tags: [name]}. */
json_t *catalog_get(const Caller *caller, const char *name, GError **error);
/* By name. `after_name` is NULL for the start. With `digest_start`, only those that have such a
 * release. */
json_t *catalog_list(const Caller *caller, const char *digest_start, const char *after_name,
                     int64_t limit, GError **error);

/* A name that is taken is ERROR_CONFLICT. */
bool catalog_create(const Caller *caller, const char *name, const TemplateChange *change,
                    GError **error);
bool catalog_update(const Caller *caller, const char *name, const TemplateChange *change,
                    GError **error);
/* ERROR_CONFLICT while it is being built. */
bool catalog_delete(const Caller *caller, const char *name, GError **error);
/* One of the caller's own, which stays until the transaction ends. */
json_t *catalog_lock(const Caller *caller, const char *name, GError **error);
/* The same, but it is made if there is none. Returns its id. */
char *catalog_lock_or_create(const Caller *caller, const char *name, GError **error);

/* Gives the template `name`, which is made if need be, the release that the reference `source`
 * names, under `tag`. The two share their files, and their digest unless `changes` has members,
 * which replace those of NewRelease.settings. */
bool catalog_copy_release(const Caller *caller, const char *source, json_t *changes,
                          const char *name, const char *tag, GError **error);
/* Makes the tag, or moves it. */
bool catalog_tag(const Caller *caller, const char *release_id, const char *tag, GError **error);
bool catalog_untag(const Caller *caller, const char *name, const char *tag, GError **error);
/* With its tags. */
bool catalog_delete_release(const Caller *caller, const char *release_id, GError **error);

/* What a build or a commit has made. A commit has a snapshot, and no image. */
typedef struct {
    const char *template_id, *digest, *inputs, *image, *snapshot_id, *node_id;
    const char *start_command, *ready_command;
    const json_t
        *settings; /* {env, [user], [workdir], [shell], [services], [config], [build_env]} */
    Shape shape;
    int64_t size_bytes;
} NewRelease;
/* Returns {id, digest}, also if the template has it already. */
json_t *catalog_add_release(const NewRelease *release, GError **error);
/* NULL leaves the description as it is. */
bool catalog_describe(const char *template_id, const char *description, GError **error);
/* Deletes those that have had neither a tag nor a sandbox since `horizon`. */
bool catalog_forget_releases(int64_t horizon, GError **error);
/* Makes `image` the latest release of the shared template `seed`. */
bool catalog_register_seed(const char *image, GError **error);

bool catalog_check_tags(const json_t *tags, GError **error);
/* Accepts NULL. */
bool catalog_check_description(const char *description, GError **error);
