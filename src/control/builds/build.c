#include "control/builds/build.h"

#include "base/cleanup.h"
#include "base/id.h"
#include "base/log.h"
#include "base/public_error.h"
#include "base/thread.h"
#include "control/builds/build_sandbox.h"
#include "control/builds/builder.h"
#include "control/builds/garbage.h"
#include "control/builds/settings.h"
#include "control/idle/uptime.h"
#include "control/node/node.h"
#include "control/template/catalog.h"
#include "store/replica.h"
#include "store/store.h"

#include <poll.h>

#define TOPIC_CANCELLATION "build-cancellation"
#define OPEN_BUILDS_MAX 32
#define LOG_LINES_AT_ONCE "1000"
#define SELECT_BUILDS                                                                              \
    "SELECT b.*, t.name AS template FROM builds b JOIN templates t ON t.id = b.template_id"        \
    " WHERE t.organization_id = $1"

static GMutex slots_lock;
static GCond slot_freed;
static int64_t slots_taken;

bool builder_check(void *data, GError **error)
{
    const Builder *builder = data;
    if (deadline_wait_fd(0, subscription_fd(builder->cancellation), POLLIN) > 0)
        return fail(error, ERROR_CONFLICT, BUILD_CANCELED);
    return deadline_poll_ms(builder->deadline) != 0 ||
           fail(error, ERROR_TIMEOUT, "the build took over %" PRId64 " minutes",
                build_settings.timeout_minutes);
}

bool builder_release(const char *build_id, GError **error)
{
    store_notify(TOPIC_BUILD, build_id);
    return build_sandbox_close(build_id, error) &&
           store_run(SQL("DELETE FROM build_pins WHERE build_id = $1", SQL_TEXT(build_id)), error);
}

static void builder_free(Builder *builder)
{
    for (size_t i = 0; i < G_N_ELEMENTS(builder->stages); i++)
        workpiece_free(builder->stages[i]);
    json_decref(builder->globals);
    subscription_free(builder->cancellation);
    claim_free(builder->claim);
    build_log_free(builder->log);
    plan_free(builder->plan);
    json_decref(builder->kept);
    g_free(builder);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Builder, builder_free)

static bool take_slot(Builder *builder, GError **error)
{
    SCOPE_LOCK(&slots_lock);
    while (slots_taken >= build_settings.concurrency) {
        if (!builder_check(builder, error))
            return false;
        g_cond_wait_until(&slot_freed, &slots_lock, deadline_in(SECONDS(1)));
    }
    slots_taken++;
    return true;
}

static void free_slot(void)
{
    SCOPE_LOCK(&slots_lock);
    slots_taken--;
    g_cond_signal(&slot_freed);
}

static bool declare_globals(Builder *builder, GError **error)
{
    builder->globals = json_pack("{ss, ss, ss, ss, ss, ss}", "TARGETPLATFORM", "linux/amd64",
                                 "TARGETOS", "linux", "TARGETARCH", "amd64", "BUILDPLATFORM",
                                 "linux/amd64", "BUILDOS", "linux", "BUILDARCH", "amd64");
    for (size_t i = 0; i < builder->plan->preamble->len; i++) {
        const Step *step = builder->plan->preamble->pdata[i];
        builder->place = step->place;
        if (!step_declare(builder, step, builder->globals, NULL, error))
            return false;
    }
    return true;
}

static bool carry_out(Builder *builder, GError **error)
{
    builder->deadline = deadline_in(MINUTES(build_settings.timeout_minutes));
    if (!store_run(SQL("UPDATE builds SET state = 'running' WHERE id = $1",
                       SQL_TEXT(builder->cache.build_id)),
                   error) ||
        !cache_verify(&builder->cache, error) || !declare_globals(builder, error))
        return false;
    const Workpiece *result = stage_result(builder, builder->plan->stages->len - 1, error);
    return result && publish(builder, result, error);
}

/* `builder` is NULL for a build of an earlier process. */
static bool record_failure(const char *id, const Builder *builder, const char *message,
                           GError **error)
{
    g_autofree char *text = g_utf8_make_valid(message, -1);
    g_autoptr(Transaction) transaction = store_begin(STORE_DURABLE, error);
    return transaction &&
           store_run(SQL("UPDATE builds SET state = 'failed', error = $2, error_place = $3,"
                         " steps_run = $4, steps_cached = $5, completed_at = $6 WHERE id = $1",
                         SQL_TEXT(id), SQL_TEXT(text), SQL_TEXT(builder ? builder->place : NULL),
                         SQL_INT(builder ? builder->steps_run : 0),
                         SQL_INT(builder ? builder->steps_cached : 0), SQL_INT(clock_now())),
                     error) &&
           builder_release(id, error) && store_commit(transaction, error);
}

static void *run_build(void *data)
{
    g_autoptr(Builder) builder = data;
    const char *id = builder->cache.build_id;
    g_autoptr(GError) cause = NULL;
    if (take_slot(builder, &cause)) {
        bool has_succeeded = carry_out(builder, &cause);
        free_slot();
        if (has_succeeded)
            return NULL;
    }
    if (builder->place)
        error_prefix(&cause, "%s", builder->place);
    auto_json json_t *message = error_public_message(cause);
    build_log_error(builder->log, json_string_value(message));
    g_autoptr(GError) error = NULL;
    if (!record_failure(id, builder, json_string_value(message), &error))
        log_error("%s: cannot record its failure: %s", id, error->message);
    return NULL;
}

/* Takes `value`, and returns it for as long as the builder lives. */
static json_t *keep(Builder *builder, json_t *value)
{
    return json_array_append_new(builder->kept, value) == 0 ? value : NULL;
}

static const char *keep_text(Builder *builder, const char *text)
{
    return text ? json_string_value(keep(builder, json_text(text))) : NULL;
}

static json_t *policy_for(const BuildSpec *spec, const json_t *template)
{
    json_t *own = json_object_get(template, "network_policy_json");
    if (spec->network_policy || own)
        return json_deep_copy(spec->network_policy ? spec->network_policy : own);
    return json_pack("{s:{s:s}}", "egress", "default_action",
                     spec->is_open_by_default ? "allow" : "deny");
}

static void keep_spec(Builder *builder, const BuildSpec *spec, const json_t *template)
{
    g_autofree char *new_id = id_new(BUILD_ID_PREFIX);
    builder->spec = (BuildSpec){
        .template = keep_text(builder, spec->template),
        .id = keep_text(builder, spec->id ? spec->id : new_id),
        .tags = keep(builder, json_array_size(spec->tags) ? json_deep_copy(spec->tags)
                                                          : json_pack("[s]", "latest")),
        .shape = spec->shape,
        .description = keep_text(builder, spec->description),
        .start_command = keep_text(builder, spec->start_command),
        .ready_command = keep_text(builder, spec->ready_command),
        .network_policy = keep(builder, policy_for(spec, template)),
        .logins = keep(builder, json_deep_copy(spec->logins)),
        .is_forced = spec->is_forced,
    };
    builder->template_id = keep_text(builder, json_get_string(template, "id"));
}

static bool check_spec(const BuildSpec *spec, GError **error)
{
    return catalog_check_tags(spec->tags, error) &&
           catalog_check_description(spec->description, error) &&
           fields_check_shape(spec->shape, error);
}

static bool insert_build(const Builder *builder, GError **error)
{
    auto_json json_t *open = store_row(
        SQL("SELECT count(*) AS count FROM builds b JOIN templates t ON t.id = b.template_id"
            " WHERE t.organization_id = $1 AND b.completed_at IS NULL",
            SQL_TEXT(builder->caller.organization_id)),
        error);
    if (open && json_get_int(open, "count") >= OPEN_BUILDS_MAX)
        return fail(error, ERROR_QUOTA, "an organization may have %d builds in progress",
                    OPEN_BUILDS_MAX);
    return open && store_run(SQL("INSERT INTO builds (id, template_id, state, created_at)"
                                 " VALUES ($1, $2, 'pending', $3)",
                                 SQL_TEXT(builder->spec.id), SQL_TEXT(builder->template_id),
                                 SQL_INT(clock_now())),
                             error);
}

static bool admit(Builder *builder, const BuildSpec *spec, GError **error)
{
    g_autofree char *node_id = check_spec(spec, error) ? node_choose(error) : NULL;
    g_autoptr(Transaction) transaction = node_id ? store_begin(STORE_DURABLE, error) : NULL;
    auto_json json_t *template =
        transaction ? catalog_lock(&builder->caller, spec->template, error) : NULL;
    if (!template)
        return false;
    keep_spec(builder, spec, template);
    const char *id = builder->spec.id;
    builder->cache = (CacheUser){builder->caller.organization_id, keep_text(builder, node_id), id};
    builder->log = build_log_new(id);
    builder->claim = claim_take(id, 0, error);
    builder->cancellation = builder->claim ? bus_subscribe(TOPIC_CANCELLATION, id, error) : NULL;
    return builder->cancellation && insert_build(builder, error) &&
           store_commit(transaction, error);
}

json_t *build_submit(const Caller *caller, const BuildSpec *spec, Plan *plan, GError **error)
{
    g_autoptr(Builder) builder = g_new(Builder, 1);
    *builder = (Builder){
        .kept = json_array(), .plan = plan, .caller = *caller, .deadline = DEADLINE_NEVER};
    if (!admit(builder, spec, error))
        return NULL;
    g_autofree char *id = g_strdup(builder->spec.id);
    if (!thread_start("build", run_build, builder, error)) {
        record_failure(id, NULL, "the build could not be started", NULL);
        return NULL;
    }
    builder = NULL; /* the thread's */
    return build_get(caller, id, error);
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
    store_notify(TOPIC_CANCELLATION, id);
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

/* A build that nobody has a claim on has lost its process, unless it has just ended. */
static bool fail_if_abandoned(const char *id, GError **error)
{
    g_autoptr(Claim) claim = claim_take(id, 0, NULL);
    if (!claim)
        return true;
    auto_json json_t *open = store_rows(
        SQL("SELECT id FROM builds WHERE id = $1 AND completed_at IS NULL", SQL_TEXT(id)), error);
    return open && (json_array_size(open) == 0 ||
                    record_failure(id, NULL, "the server restarted during the build", error));
}

static bool fail_abandoned(GError **error)
{
    auto_json json_t *left = store_rows(SQL("SELECT id FROM builds WHERE completed_at IS NULL"
                                            " AND id NOT IN (SELECT id FROM claims)"),
                                        error);
    for (size_t i = 0; i < json_array_size(left); i++)
        if (!fail_if_abandoned(json_get_string(json_array_get(left, i), "id"), error))
            return false;
    return left != NULL;
}

/* Another replica may still be making a file, unless that is older than any build or upload. */
static bool drop_half_made_files(GError **error)
{
    int64_t horizon = store_is_shared()
                          ? uptime_ago(MINUTES(build_settings.timeout_minutes) + HOURS(24))
                          : INT64_MAX;
    return store_run(
        SQL("UPDATE build_files SET state = 'unused' WHERE state = 'making' AND used_at < $1",
            SQL_INT(horizon)),
        error);
}

bool builds_start(GError **error)
{
    return fail_abandoned(error) && drop_half_made_files(error) &&
           replica_repeat(fail_abandoned, error) && garbage_start(error);
}
