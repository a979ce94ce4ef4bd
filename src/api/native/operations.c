#include "api/native/operations.h"

#include "api/errors.h"
#include "api/journal.h"
#include "api/page.h"
#include "http/sse.h"
#include "model/selector.h"

#include <string.h>

#define WAIT_SECONDS_MAX 300

static const char *terminal_code(const GError *failure)
{
    const char *code = api_error_code(failure, PLANE_MANAGEMENT);
    return g_str_equal(code, "internal") ? "operation_failed" : code;
}

static json_t *fork_result_to_json(const json_t *stored)
{
    json_t *result = json_deep_copy(stored);
    const json_t *children = json_object_get(result, "results");
    for (size_t i = 0; i < json_array_size(children); i++) {
        json_t *child = json_array_get(children, i);
        g_autoptr(GError) failure = NULL;
        if (!json_object_get(child, "error"))
            continue;
        error_set_from_json(&failure, json_object_get(child, "error"));
        json_object_set_new(child, "error", api_error_to_json(failure, PLANE_MANAGEMENT));
    }
    return result;
}

static json_t *operation_to_json(const Operation *operation)
{
    g_autofree char *kind = g_strconcat(verb_name(operation->verb), "_sandbox", NULL);
    g_autoptr(GError) failure = NULL;
    json_t *terminal_error = NULL;
    if (operation->error) {
        error_set_from_json(&failure, operation->error);
        terminal_error =
            json_pack("{s:s, s:s, s:s, s:s*}", "operation_id", operation->id, "kind", kind,
                      "message", failure->message, "reason", error_detail(failure, "reason"));
    }
    return json_pack(
        "{s:s, s:s, s:s, s:s, s:s, s:s, s:s?, s:o?, s:o?, s:O?, s:o, s:o, s:o, s:o}", "id",
        operation->id, "kind", kind, "state", operation->state, "target_type", "sandbox",
        "target_id", operation->sandbox_id, "progress_message",
        failure ? failure->message : operation->state, "terminal_error_code",
        failure ? terminal_code(failure) : NULL, "terminal_error", terminal_error, "result",
        operation->verb == VERB_FORK ? fork_result_to_json(operation->result)
                                     : json_incref(operation->result),
        "phases", operation->phases, "created_at", api_time(operation->created_at), "started_at",
        api_time(operation->started_at), "completed_at", api_time(operation->completed_at),
        "updated_at", api_time(operation->updated_at));
}

/* RFC 7240. A preference that cannot be understood is ignored, which gives 0. */
static int64_t preferred_wait(const HttpHead *request)
{
    for (size_t i = 0; i < request->header_count; i++) {
        if (g_ascii_strcasecmp(request->headers[i].name, "Prefer") != 0)
            continue;
        g_auto(GStrv) preferences = g_strsplit_set(request->headers[i].value, ",;", -1);
        for (char **preference = preferences; *preference; preference++) {
            g_auto(GStrv) parts = g_strsplit(*preference, "=", 2);
            int64_t seconds = 0;
            if (g_strv_length(parts) == 2 &&
                g_ascii_strcasecmp(g_strstrip(parts[0]), "wait") == 0 &&
                g_ascii_string_to_signed(g_strstrip(parts[1]), 10, 0, INT64_MAX, &seconds, NULL))
                return SECONDS(MIN(seconds, WAIT_SECONDS_MAX));
        }
    }
    return 0;
}

typedef struct {
    ApiCall *call;
    OperationRequest request;
    const json_t *selector;
} Acceptance;

static json_t *enqueue(const Acceptance *acceptance, const Sandbox *sandbox, GError **error)
{
    g_autoptr(Operation) operation = acceptance->request(acceptance->call, sandbox, error);
    return operation ? json_pack("{s:s, s:s}", "operation_id", operation->id, "sandbox_id",
                                 operation->sandbox_id)
                     : NULL;
}

static json_t *accept_once(void *data, GError **error)
{
    const Acceptance *acceptance = data;
    ApiCall *call = acceptance->call;
    g_autoptr(Sandbox) sandbox = NULL;
    if (api_parameter(call, "sandbox_id") && !(sandbox = api_sandbox(call, error)))
        return NULL;
    auto_json json_t *accepted = enqueue(acceptance, sandbox, error);
    return accepted && journal_save(call, accepted, error) ? g_steal_pointer(&accepted) : NULL;
}

/* It has been accepted, so a failure to wait must not look like a refusal. */
static void add_outcome(json_t *accepted, Deadline deadline)
{
    g_autoptr(Operation) operation =
        operation_wait(json_get_string(accepted, "operation_id"), deadline, NULL);
    if (operation && operation->completed_at)
        json_object_set_new(accepted, "operation", operation_to_json(operation));
}

bool operations_accept(ApiCall *call, OperationRequest request, GError **error)
{
    json_t *accepted =
        api_idempotent(call, STORE_DURABLE, accept_once, &(Acceptance){call, request}, NULL, error);
    int64_t wait = preferred_wait(call->http->request);
    if (accepted && wait)
        add_outcome(accepted, deadline_in(wait));
    return api_respond(call, 202, accepted);
}

static json_t *accept_each_once(void *data, GError **error)
{
    const Acceptance *acceptance = data;
    g_autoptr(GPtrArray) sandboxes =
        sandbox_search(&acceptance->call->caller, (SandboxSearch){.selector = acceptance->selector},
                       NULL, INT32_MAX, error);
    if (!sandboxes)
        return NULL;
    json_t *results = json_array();
    auto_json json_t *answer = json_pack("{s:o}", "results", results);
    for (guint i = 0; i < sandboxes->len; i++) {
        const Sandbox *sandbox = sandboxes->pdata[i];
        if (sandbox->state == STATE_DELETING ||
            !selector_matches(acceptance->selector, sandbox->spec.metadata))
            continue;
        if (json_array_append_new(results, enqueue(acceptance, sandbox, error)) < 0)
            return NULL;
    }
    return journal_save(acceptance->call, answer, error) ? g_steal_pointer(&answer) : NULL;
}

bool operations_accept_each(ApiCall *call, const json_t *selector, OperationRequest request,
                            GError **error)
{
    json_t *answer = api_idempotent(call, STORE_DURABLE, accept_each_once,
                                    &(Acceptance){call, request, selector}, NULL, error);
    const json_t *results = json_object_get(answer, "results");
    for (size_t i = 0; i < json_array_size(results); i++)
        journal_note_part(call, json_array_get(results, i));
    int64_t wait = preferred_wait(call->http->request);
    Deadline deadline = deadline_in(wait);
    for (size_t i = 0; wait && i < json_array_size(results); i++)
        add_outcome(json_array_get(results, i), deadline);
    return api_respond(call, 202, answer);
}

static Operation *find_operation(const ApiCall *call, GError **error)
{
    return operation_get(&call->caller, api_parameter(call, "operation_id"), error);
}

static bool get_operation(ApiCall *call, GError **error)
{
    g_autoptr(Operation) operation = find_operation(call, error);
    int64_t wait = preferred_wait(call->http->request);
    if (!operation || operation->completed_at || !wait)
        return operation && api_respond(call, 200, operation_to_json(operation));
    g_autoptr(Operation) later = operation_wait(operation->id, deadline_in(wait), error);
    return later && api_respond(call, 200, operation_to_json(later));
}

/* *ret_verb stays NULL if no kind is asked for. */
static bool read_kind(const ApiCall *call, char **ret_verb, GError **error)
{
    g_autofree char *kind = NULL;
    if (!http_request_query(call->http->request, "kind", &kind, error))
        return false;
    if (kind && g_str_has_suffix(kind, "_sandbox"))
        *ret_verb = g_strndup(kind, strlen(kind) - strlen("_sandbox"));
    return !kind || verb_from_name(*ret_verb) != VERB_NONE ||
           fail_field(error, "kind", "`kind` must be an operation's, such as create_sandbox");
}

static bool list_operations(ApiCall *call, GError **error)
{
    g_auto(Page) page = {0};
    g_autofree char *verb = NULL;
    if (!page_read(call, "operations", &page, error) || !read_kind(call, &verb, error))
        return false;
    g_autoptr(GPtrArray) operations =
        operation_list(&call->caller, verb, page.position, page.limit + 1, error);
    if (!operations)
        return false;
    json_t *items = json_array();
    for (guint i = 0; i < operations->len; i++)
        json_array_append_new(items, operation_to_json(operations->pdata[i]));
    return page_respond(call, &page, items, "id");
}

/* Events are numbered from 1. */
static json_t *event_to_json(const Operation *operation, int64_t sequence)
{
    const json_t *event = json_array_get(operation->events, (size_t)sequence - 1);
    return json_pack("{s:s, s:I, s:s+, s:{s:s+, s:s, s:s*}, s:o}", "operation_id", operation->id,
                     "sequence", (json_int_t)sequence, "event_type", "operation.",
                     json_get_string(event, "type"), "event", "kind", verb_name(operation->verb),
                     "_sandbox", "sandbox_id", operation->sandbox_id, "message",
                     json_get_string(event, "message"), "created_at",
                     api_time(json_get_int(event, "at")));
}

static int64_t event_count(const Operation *operation)
{
    return (int64_t)json_array_size(operation->events);
}

static bool send_events(ApiCall *call, const Operation *operation, int64_t after, bool has_ids,
                        GError **error)
{
    while (after < event_count(operation)) {
        auto_json json_t *event = event_to_json(operation, ++after);
        g_autofree char *id = has_ids ? g_strdup_printf("%" PRId64, after) : NULL;
        if (!sse_send_json(call->http, json_get_string(event, "event_type"), id, event, error))
            return false;
    }
    return true;
}

/* `text` may be NULL. */
static bool parse_sequence(const char *what, const char *text, int64_t *ret, GError **error)
{
    return !text || g_ascii_string_to_signed(text, 10, 0, INT64_MAX, ret, NULL) ||
           fail(error, ERROR_INVALID, "%s is not the number of an event", what);
}

static bool stream_events(ApiCall *call, const char *sandbox_id, GError **error)
{
    int64_t sent = 0;
    g_autoptr(Subscription) changes = bus_subscribe(TOPIC_SANDBOX, sandbox_id, error);
    if (!changes ||
        !parse_sequence("Last-Event-ID", http_header_get(call->http->request, "Last-Event-ID"),
                        &sent, error) ||
        !sse_start(call->http, 200, error))
        return false;
    do {
        g_autoptr(Operation) operation = find_operation(call, error);
        if (!operation || !send_events(call, operation, sent, true, error))
            return false;
        if (operation->completed_at)
            return http_respond_end(call->http, error);
        sent = MAX(sent, event_count(operation));
    } while (api_stream_wait(call, changes, DEADLINE_NEVER, error));
    return false;
}

static bool get_events(ApiCall *call, GError **error)
{
    g_autoptr(Operation) operation = find_operation(call, error);
    if (!operation)
        return false;
    if (sse_is_accepted(call->http->request))
        return stream_events(call, operation->sandbox_id, error);
    g_auto(Page) page = {0};
    int64_t after = 0;
    if (!page_read(call, "operation_events", &page, error) ||
        !parse_sequence("`cursor`", page.position, &after, error))
        return false;
    json_t *events = json_array();
    while (after < event_count(operation))
        json_array_append_new(events, event_to_json(operation, ++after));
    return page_respond(call, &page, events, "sequence");
}

typedef struct {
    int64_t position; /* of the first operation that may have more to tell */
    json_t *sent;     /* the count of events, by the id of an operation from there on */
} Follower;

/* Operations complete in order, so those that are over form the start of the list. */
static bool send_news(ApiCall *call, const char *sandbox_id, Follower *follower, GError **error)
{
    for (int64_t start = 0; start != follower->position;) {
        start = follower->position;
        g_autoptr(GPtrArray) operations = operation_list_from(sandbox_id, start, error);
        if (!operations)
            return false;
        for (guint i = 0; i < operations->len; i++) {
            const Operation *operation = operations->pdata[i];
            if (!send_events(call, operation, json_get_int(follower->sent, operation->id), false,
                             error))
                return false;
            json_object_set_new(follower->sent, operation->id,
                                json_integer(event_count(operation)));
            if (operation->completed_at) {
                json_object_del(follower->sent, operation->id);
                follower->position = operation->position + 1;
            }
        }
    }
    return true;
}

static bool stream_lifecycle(ApiCall *call, GError **error)
{
    g_autoptr(Sandbox) sandbox = api_sandbox(call, error);
    g_autoptr(Subscription) changes =
        sandbox ? bus_subscribe(TOPIC_SANDBOX, sandbox->id, error) : NULL;
    g_autoptr(GPtrArray) pending = changes ? operation_list_pending(sandbox->id, error) : NULL;
    if (!pending || !sse_start(call->http, 200, error))
        return false;
    auto_json json_t *sent = json_object();
    Follower follower = {sandbox->operation_count + 1, sent};
    if (pending->len > 0)
        follower.position = MIN(follower.position, ((Operation *)pending->pdata[0])->position);
    do {
        g_autoptr(Sandbox) now = sandbox_load(sandbox->id, error);
        if (!now || !send_news(call, sandbox->id, &follower, error))
            return false;
        if (now->state == STATE_DELETED)
            return http_respond_end(call->http, error);
    } while (api_stream_wait(call, changes, DEADLINE_NEVER, error));
    return false;
}

const Route operation_routes[] = {
    {"GET", "/v1/operations", list_operations, ROLE_VIEWER},
    {"GET", "/v1/operations/{operation_id}", get_operation, ROLE_VIEWER},
    {"GET", "/v1/operations/{operation_id}/events", get_events, ROLE_VIEWER},
    {"GET", "/v1/sandboxes/{sandbox_id}/lifecycle-events", stream_lifecycle, ROLE_VIEWER},
    {0},
};
