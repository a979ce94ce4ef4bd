/* Builds: a plan goes in, and a release of a template comes out, or nothing. This module owns
 * their rows, and runner.h carries them out.
 *
 * A build is a row of {id, template, state, steps_run, steps_cached, created_at, [completed_at],
 * [release_id, digest], [error, [error_place]]}. */
#pragma once

#include "base/clock.h"
#include "control/tenancy/auth.h"
#include "model/fields.h"
#include "model/template/plan.h"

#define BUILD_ID_PREFIX "bld_"
/* On the bus, by build id: its row or its log has changed. */
#define TOPIC_BUILD "build"
#define TOPIC_BUILD_CANCELLATION "build-cancellation"
#define BUILD_CANCELED "the build was canceled"

typedef struct {
    const char *template; /* the name of one of the caller's */
    /* The rest is optional. */
    const char *id;          /* for a front end that must name it ahead */
    json_t *tags;            /* strings; none means `latest` */
    Shape shape;             /* of its sandboxes, and the release's default */
    const char *description; /* becomes the template's */
    const char *start_command, *ready_command;
    json_t *services;        /* see model/service.h; they join those of its base */
    json_t *network_policy;  /* in normal form; else the template's */
    bool is_open_by_default; /* with neither: public addresses under the ceiling, not nothing */
    json_t *logins;          /* {registry: {username, password}} */
    json_t *secrets;         /* for RUN's mounts: Base64, by id */
    json_t *credentials; /* [{name, value, allowed_hosts}], for each of its sandboxes' gateways */
    bool is_forced;      /* runs each command anew */
} BuildSpec;

json_t *build_get(const Caller *caller, const char *id, GError **error);
/* The newest build that gave this release, or NULL. */
char *build_id_of_release(const char *template_id, const char *release_id);
/* Newest first. `before_id` is NULL for the start. */
json_t *build_list(const Caller *caller, const char *template, const char *before_id, int64_t limit,
                   GError **error);
/* It fails soon after. One that is complete is ERROR_CONFLICT. */
bool build_cancel(const Caller *caller, const char *id, GError **error);

/* The build with `log`: its next lines from `position`, as {position, at, kind, message}, where
 * kind is step, output or error. Waits for a line or the build's end until the deadline. A complete
 * build with an empty `log` has no more. */
json_t *build_read_log(const Caller *caller, const char *id, int64_t position, Deadline deadline,
                       GError **error);

/* For the runner. A build is pending, then running, and then has succeeded or failed. */
bool build_insert(const Caller *caller, const char *id, const char *template_id, GError **error);
bool build_set_running(const char *id, GError **error);
/* The sandbox that it is using, or NULL. */
bool build_set_sandbox(const char *id, const char *sandbox_id, GError **error);
typedef struct {
    int64_t steps_run, steps_cached;
    const char *release_id, *digest; /* or: */
    const char *error, *error_place;
} BuildOutcome;
/* One that has been canceled cannot succeed: that is ERROR_CONFLICT. */
bool build_complete(const char *id, const BuildOutcome *outcome, GError **error);
bool builds_forget(int64_t completed_before, GError **error);
