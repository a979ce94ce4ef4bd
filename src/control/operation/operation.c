#include "control/operation/operation.h"

#include "base/id.h"
#include "control/metrics.h"
#include "control/tenancy/organization.h"
#include "store/bus.h"
#include "store/claim.h"
#include "store/store.h"

#define TOPIC_COMPLETED "completed" /* by operation id */
#define PENDING_MAX 64              /* for each sandbox */
#define LIST_MAX 256

static const Codec hook_codec = CODEC(Hook, FIELD(Hook, name), FIELD(Hook, data));

typedef OperationParams Params;
static const Codec params_codec = CODEC(
    Params, FIELD_NESTED(Params, source, NULL, &source_codec),
    FIELD_NESTED(Params, spec, NULL, &sandbox_spec_codec), FIELD_AS(Params, refusal, "error"),
    FIELD(Params, network_policy), FIELD(Params, metadata),
    FIELD_AS(Params, idle_policy, "auto_lifecycle"), FIELD(Params, vcpu), FIELD(Params, children),
    FIELD(Params, names), FIELD(Params, lifetime), FIELD(Params, user_id),
    FIELD_NESTED(Params, hook, "hook", &hook_codec), FIELD_AS(Params, is_disk_only, "disk_only"),
    FIELD(Params, label), FIELD(Params, target_template), FIELD(Params, keeps_env),
    FIELD(Params, restarts), FIELD(Params, reason),
    FIELD_OF(Params, target, "target", &field_state), FIELD(Params, is_move));

static const Codec row_codec = CODEC(
    Operation, FIELD(Operation, id), FIELD(Operation, organization_id),
    FIELD(Operation, sandbox_id), FIELD(Operation, position),
    FIELD_OF(Operation, verb, "verb", &field_verb), FIELD(Operation, state),
    FIELD(Operation, snapshot_id), FIELD_NESTED(Operation, params, "params_json", &params_codec),
    FIELD_AS(Operation, events, "events_json"), FIELD_AS(Operation, result, "result_json"),
    FIELD_AS(Operation, error, "error_json"), FIELD_AS(Operation, phases, "phases_json"),
    FIELD(Operation, created_at), FIELD(Operation, started_at), FIELD(Operation, completed_at),
    FIELD(Operation, updated_at));

void operation_free(Operation *operation)
{
    codec_free(operation);
}

static json_t *event_new(const char *type, int64_t time, const char *message)
{
    return json_pack("{s:s, s:I, s:o*}", "type", type, "at", (json_int_t)time, "message",
                     message ? json_text(message) : NULL);
}

static void notify_change(const Operation *operation)
{
    store_notify(TOPIC_SANDBOX, operation->sandbox_id);
    store_notify(TOPIC_SANDBOXES, operation->organization_id);
}

/* A delete always has room, unless one is waiting already. */
static bool check_room(const char *sandbox_id, Verb verb, GError **error)
{
    auto_json json_t *pending =
        store_row(SQL("SELECT count(*) AS count, count(*) FILTER (WHERE verb = 'delete') AS deletes"
                      " FROM operations WHERE sandbox_id = $1 AND completed_at IS NULL",
                      SQL_TEXT(sandbox_id)),
                  error);
    return pending &&
           (json_get_int(pending, verb == VERB_DELETE ? "deletes" : "count") < PENDING_MAX ||
            fail(error, ERROR_RATE_LIMITED, "the sandbox has %d operations waiting already",
                 PENDING_MAX));
}

/* `place` has its owner, its sandbox and its position. It waits for no answer from the store. */
static Operation *insert(Operation place, const OperationParams *params, GError **error)
{
    g_autofree char *id = id_new("op_");
    int64_t now = clock_now();
    auto_json json_t *events = json_pack("[o]", event_new("created", now, NULL));
    place.id = id;
    place.state = "queued";
    place.params = params ? *params : place.params;
    place.events = events;
    place.created_at = place.updated_at = now;
    g_autoptr(Operation) operation = codec_new(&row_codec, codec_encode(&row_codec, &place));
    notify_change(operation);
    return store_run(
               SQL("INSERT INTO operations (id, organization_id, sandbox_id, position, verb, state,"
                   " snapshot_id, params_json, events_json, created_at, updated_at)"
                   " VALUES ($1, $2, $3, $4, $5, 'queued', $6, $7, $8, $9, $9)",
                   SQL_TEXT(id), SQL_TEXT(place.organization_id), SQL_TEXT(place.sandbox_id),
                   SQL_INT(place.position), SQL_TEXT(verb_name(place.verb)),
                   SQL_TEXT(place.snapshot_id),
                   SQL_JSON(params ? json_object_get(operation->row, "params_json") : NULL),
                   SQL_JSON(events), SQL_INT(now)),
               error)
               ? g_steal_pointer(&operation)
               : NULL;
}

Operation *operation_enqueue(const char *sandbox_id, Verb verb, const OperationParams *params,
                             const char *snapshot_id, GError **error)
{
    g_autoptr(Transaction) transaction = store_begin(STORE_DURABLE, error);
    auto_json json_t *sandbox = transaction ? sandbox_count_operation(sandbox_id, error) : NULL;
    Operation place = {.organization_id = json_get_string(sandbox, "organization_id"),
                       sandbox_id,
                       json_get_int(sandbox, "operation_count"),
                       verb,
                       .snapshot_id = snapshot_id};
    if (!sandbox || (place.position > PENDING_MAX && !check_room(sandbox_id, verb, error)))
        return NULL;
    store_notify(TOPIC_QUEUED, sandbox_id);
    g_autoptr(Operation) operation = insert(place, params, error);
    return operation && store_commit(transaction, error) ? g_steal_pointer(&operation) : NULL;
}

Operation *operation_enqueue_create(const Sandbox *sandbox, const OperationParams *params,
                                    GError **error)
{
    g_assert(store_is_in_transaction());
    if (!claim_reserve(sandbox->id, error))
        return NULL;
    store_notify(TOPIC_CREATED, sandbox->id);
    return insert((Operation){.organization_id = sandbox->organization_id,
                              sandbox->id,
                              1,
                              VERB_CREATE,
                              .snapshot_id = params->source.snapshot_id},
                  params, error);
}

Operation *operation_get(const Caller *caller, const char *id, GError **error)
{
    if (!id_is_valid(id, "op_")) {
        error_set(error, ERROR_INVALID, "an operation's id is `op_` and a UUID");
        return NULL;
    }
    return codec_new(
        &row_codec,
        store_find("operation",
                   SQL("SELECT * FROM operations WHERE id = $1 AND organization_id IN ($2, $3)",
                       SQL_TEXT(id), SQL_TEXT(caller->organization_id),
                       SQL_TEXT(organization_also_seen(caller))),
                   error));
}

static GPtrArray *list(Sql sql, GError **error)
{
    return codec_list(&row_codec, store_rows(sql, error));
}

GPtrArray *operation_list_from(const char *sandbox_id, int64_t position, GError **error)
{
    return list(SQL("SELECT * FROM operations WHERE sandbox_id = $1 AND position >= $2"
                    " ORDER BY position LIMIT $3",
                    SQL_TEXT(sandbox_id), SQL_INT(position), SQL_INT(LIST_MAX)),
                error);
}

GPtrArray *operation_list_pending(const char *sandbox_id, GError **error)
{
    return list(SQL("SELECT * FROM operations WHERE sandbox_id = $1 AND completed_at IS NULL"
                    " ORDER BY position",
                    SQL_TEXT(sandbox_id)),
                error);
}

GPtrArray *operation_list(const Caller *caller, const char *verb, const char *before_id,
                          int64_t limit, GError **error)
{
    return list(SQL("SELECT * FROM operations WHERE organization_id = $1 AND id < $2"
                    " AND verb = coalesce($3, verb) ORDER BY id DESC LIMIT $4",
                    SQL_TEXT(caller->organization_id),
                    SQL_TEXT(before_id ? before_id : ID_AFTER_ALL), SQL_TEXT(verb), SQL_INT(limit)),
                error);
}

Operation *operation_wait(const char *id, Deadline deadline, GError **error)
{
    g_autoptr(Subscription) completion = bus_subscribe(TOPIC_COMPLETED, id, error);
    if (!completion)
        return NULL;
    for (bool may_wait = true;; may_wait = subscription_wait(completion, deadline)) {
        g_autoptr(Operation) operation = codec_new(
            &row_codec,
            store_find("operation", SQL("SELECT * FROM operations WHERE id = $1", SQL_TEXT(id)),
                       error));
        if (!operation || operation->completed_at || !may_wait)
            return g_steal_pointer(&operation);
    }
}

bool operation_wait_success(const char *id, Deadline deadline, GError **error)
{
    g_autoptr(Operation) operation = operation_wait(id, deadline, error);
    if (!operation)
        return false;
    if (!operation->completed_at)
        return fail(error, ERROR_TIMEOUT, "timed out waiting for the sandbox's %s",
                    verb_name(operation->verb));
    if (operation->error)
        error_set_from_json(error, operation->error);
    return !operation->error;
}

bool operation_mark_running(Operation *operation, const char *event, const char *message,
                            GError **error)
{
    int64_t now = clock_now();
    if (!operation->started_at)
        operation->started_at = now;
    json_array_append_new(operation->events, event_new(event, now, message));
    notify_change(operation);
    return store_run(SQL("UPDATE operations SET state = 'running', events_json = $2,"
                         " started_at = $3, updated_at = $4 WHERE id = $1",
                         SQL_TEXT(operation->id), SQL_JSON(operation->events),
                         SQL_INT(operation->started_at), SQL_INT(now)),
                     error);
}

bool operation_complete(Operation *operation, const OperationOutcome *outcome, GError **error)
{
    int64_t now = clock_now();
    const GError *failure = outcome->failure;
    const char *bad_end = outcome->is_canceled ? "canceled" : "failed";
    auto_json json_t *failure_json = failure ? error_to_json(failure) : NULL;
    json_array_append_new(operation->events, failure ? event_new(bad_end, now, failure->message)
                                                     : event_new("completed", now, NULL));
    const char *end = failure ? bad_end : "succeeded";
    metrics_observe(TIMING_OPERATION, now - operation->created_at, "verb=\"%s\",state=\"%s\"",
                    verb_name(operation->verb), end);
    store_notify(TOPIC_COMPLETED, operation->id);
    notify_change(operation);
    return store_run(SQL("UPDATE operations SET state = $2, events_json = $3, result_json = $4,"
                         " error_json = $5, phases_json = $6, params_json = NULL,"
                         " completed_at = $7, updated_at = $7 WHERE id = $1",
                         SQL_TEXT(operation->id), SQL_TEXT(end), SQL_JSON(operation->events),
                         SQL_JSON(outcome->result), SQL_JSON(failure_json),
                         SQL_JSON(outcome->phases), SQL_INT(now)),
                     error);
}
