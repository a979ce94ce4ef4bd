#include "control/builds/build.h"

#include "base/id.h"
#include "store/bus.h"
#include "store/store.h"

#define OPEN_BUILDS_MAX 32
#define LOG_LINES_AT_ONCE "1000"
#define SELECT_BUILDS                                                                              \
    "SELECT b.*, t.name AS template FROM builds b JOIN templates t ON t.id = b.template_id"        \
    " WHERE t.organization_id = $1"

bool build_insert(const Caller *caller, const char *id, const char *template_id, GError **error)
{
    auto_json json_t *open = store_row(
        SQL("SELECT count(*) AS count FROM builds b JOIN templates t ON t.id = b.template_id"
            " WHERE t.organization_id = $1 AND b.completed_at IS NULL",
            SQL_TEXT(caller->organization_id)),
        error);
    if (open && json_get_int(open, "count") >= OPEN_BUILDS_MAX)
        return fail(error, ERROR_QUOTA, "an organization may have %d builds in progress",
                    OPEN_BUILDS_MAX);
    return open && store_run(SQL("INSERT INTO builds (id, template_id, state, created_at)"
                                 " VALUES ($1, $2, 'pending', $3)",
                                 SQL_TEXT(id), SQL_TEXT(template_id), SQL_INT(clock_now())),
                             error);
}

bool build_set_running(const char *id, GError **error)
{
    return store_run(SQL("UPDATE builds SET state = 'running' WHERE id = $1", SQL_TEXT(id)), error);
}

bool build_set_sandbox(const char *id, const char *sandbox_id, GError **error)
{
    return store_run(
        SQL("UPDATE builds SET sandbox_id = $2 WHERE id = $1", SQL_TEXT(id), SQL_TEXT(sandbox_id)),
        error);
}

bool build_complete(const char *id, const BuildOutcome *outcome, GError **error)
{
    g_autofree char *message = outcome->error ? g_utf8_make_valid(outcome->error, -1) : NULL;
    auto_json json_t *row = store_row(
        SQL("UPDATE builds SET state = $2, release_id = $3, digest = $4, error = $5,"
            " error_place = $6, steps_run = $7, steps_cached = $8, completed_at = $9"
            " WHERE id = $1 AND (is_canceled = 0 OR $2 = 'failed') RETURNING id",
            SQL_TEXT(id), SQL_TEXT(message ? "failed" : "succeeded"), SQL_TEXT(outcome->release_id),
            SQL_TEXT(outcome->digest), SQL_TEXT(message), SQL_TEXT(outcome->error_place),
            SQL_INT(outcome->steps_run), SQL_INT(outcome->steps_cached), SQL_INT(clock_now())),
        error);
    store_notify(TOPIC_BUILD, id);
    return row &&
           (message || json_object_size(row) > 0 || fail(error, ERROR_CONFLICT, BUILD_CANCELED));
}

bool builds_forget(int64_t completed_before, GError **error)
{
    /* E2B's clients name a release by the id of its build. */
    return store_run(SQL("DELETE FROM builds WHERE completed_at < $1"
                         " AND NOT EXISTS (SELECT 1 FROM releases WHERE id = builds.release_id)",
                         SQL_INT(completed_before)),
                     error);
}

json_t *build_get(const Caller *caller, const char *id, GError **error)
{
    return store_find("build",
                      SQL(SELECT_BUILDS " AND b.id = $2", SQL_TEXT(caller->organization_id),
                          SQL_TEXT(id_is_valid(id, BUILD_ID_PREFIX) ? id : "")),
                      error);
}

char *build_id_of_release(const char *template_id, const char *release_id)
{
    auto_json json_t *build =
        store_row(SQL("SELECT id FROM builds WHERE template_id = $1 AND release_id = $2"
                      " ORDER BY id DESC LIMIT 1",
                      SQL_TEXT(template_id), SQL_TEXT(release_id)),
                  NULL);
    return g_strdup(json_get_string(build, "id"));
}

json_t *build_list(const Caller *caller, const char *template, const char *before_id, int64_t limit,
                   GError **error)
{
    return store_rows(SQL(SELECT_BUILDS
                          " AND t.name = $2 AND b.id < $3 ORDER BY b.id DESC LIMIT $4",
                          SQL_TEXT(caller->organization_id), SQL_TEXT(template),
                          SQL_TEXT(before_id ? before_id : ID_AFTER_ALL), SQL_INT(limit)),
                      error);
}

bool build_cancel(const Caller *caller, const char *id, GError **error)
{
    auto_json json_t *build = build_get(caller, id, error);
    auto_json json_t *changed =
        build ? store_row(SQL("UPDATE builds SET is_canceled = 1"
                              " WHERE id = $1 AND completed_at IS NULL RETURNING id",
                              SQL_TEXT(id)),
                          error)
              : NULL;
    if (!changed)
        return false;
    store_notify(TOPIC_BUILD_CANCELLATION, id);
    return json_object_size(changed) > 0 || fail(error, ERROR_CONFLICT, "the build is complete");
}

json_t *build_read_log(const Caller *caller, const char *id, int64_t position, Deadline deadline,
                       GError **error)
{
    g_autoptr(Subscription) changes = bus_subscribe(TOPIC_BUILD, id, error);
    while (changes) {
        /* The build first: once that is complete, so is its log. */
        auto_json json_t *build = build_get(caller, id, error);
        json_t *lines = build ? store_rows(SQL("SELECT position, at, kind, message FROM build_logs"
                                               " WHERE build_id = $1 AND position >= $2"
                                               " ORDER BY position LIMIT " LOG_LINES_AT_ONCE,
                                               SQL_TEXT(id), SQL_INT(position)),
                                           error)
                              : NULL;
        if (!lines)
            return NULL;
        json_object_set_new(build, "log", lines);
        if (json_array_size(lines) > 0 || json_object_get(build, "completed_at") ||
            !subscription_wait(changes, deadline))
            return g_steal_pointer(&build);
    }
    return NULL;
}
