#include "control/egress/approval.h"

#include "base/id.h"
#include "control/egress/network.h"
#include "control/node/node.h"
#include "control/operation/lifecycle.h"
#include "model/network/action.h"
#include "rpc/egress_methods.h"
#include "store/store.h"

#define MAX_PENDING 32
#define MAX_KEPT 200 /* for a sandbox, besides the pending and the rejections for its life */
#define NOTE_MAX_SIZE 500
/* How long a client has to try again, before the answer and after it. */
#define RETURN_TIME SECONDS(15)
#define USE_TIME SECONDS(30)
#define UPDATE_TIMEOUT SECONDS(60)
#define WAKE_TIMEOUT SECONDS(5)

/* A deleted sandbox waits for nothing. */
#define SELECT_APPROVALS                                                                           \
    "SELECT approvals.* FROM approvals JOIN sandboxes ON sandboxes.id = sandbox_id"                \
    " WHERE sandboxes.deleted_at IS NULL AND "

static int64_t timeout_seconds = 300;

const Setting approval_settings[] = {
    {"approval-seconds", SETTING_INT, &timeout_seconds,
     "How long a request waits for a person's approval", 1, 86400},
    {0},
};

static const char *const state_names[] = {
    [APPROVAL_PENDING] = "pending",
    [APPROVAL_APPROVED] = "approved",
    [APPROVAL_REJECTED] = "rejected",
    [APPROVAL_EXPIRED] = "expired",
};
static const char *const scope_names[] = {
    [APPROVAL_ONCE] = "once",
    [APPROVAL_FOR_SANDBOX] = "sandbox",
};

const char *approval_state_name(ApprovalState state)
{
    return state_names[state];
}

const char *approval_scope_name(ApprovalScope scope)
{
    return scope_names[scope];
}

void approval_free(Approval *approval)
{
    if (!approval)
        return;
    json_decref(approval->row);
    json_decref(approval->request);
    json_decref(approval->rule);
    g_free(approval);
}

/* Takes `row`, which may be NULL. */
static Approval *approval_from_row(json_t *row)
{
    if (!row)
        return NULL;
    Approval *approval = g_new(Approval, 1);
    *approval = (Approval){
        .row = row,
        .id = json_get_string(row, "id"),
        .organization_id = json_get_string(row, "organization_id"),
        .sandbox_id = json_get_string(row, "sandbox_id"),
        .request = json_loads(json_get_string(row, "request"), 0, NULL),
        .rule = json_loads(json_get_string(row, "rule"), 0, NULL),
        .note = json_get_string(row, "note"),
        .answered_by = json_get_string(row, "answered_by"),
        .used_by = json_get_string(row, "used_by"),
        .created_at = json_get_int(row, "created_at"),
        .deadline_at = json_get_int(row, "deadline_at"),
        .expires_at = json_get_int(row, "expires_at"),
    };
    for (ApprovalState state = APPROVAL_PENDING; state <= APPROVAL_REJECTED; state++)
        if (g_str_equal(json_get_string(row, "state"), state_names[state]))
            approval->state = state;
    for (ApprovalScope scope = APPROVAL_ONCE; scope <= APPROVAL_FOR_SANDBOX; scope++)
        if (g_strcmp0(json_get_string(row, "scope"), scope_names[scope]) == 0)
            approval->scope = scope;
    if (approval->state == APPROVAL_PENDING && approval->expires_at <= clock_now())
        approval->state = APPROVAL_EXPIRED;
    return approval;
}

static char *one_spelling(const json_t *json)
{
    return json ? json_dumps(json, JSON_COMPACT | JSON_SORT_KEYS) : g_strdup("");
}

typedef struct {
    const Sandbox *sandbox;
    char *request, *rule;
    const char *note, *id, *ticket; /* may be NULL */
} Question;

static void question_clear(Question *question)
{
    g_free(question->request);
    g_free(question->rule);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Question, question_clear)

/* The row that answers the question, or that it waits with; empty if there is none. */
static json_t *find_shared(const Question *question, GError **error)
{
    return store_row(SQL("SELECT * FROM approvals WHERE sandbox_id = $1 AND rule = $2 AND ("
                         " (state = 'rejected' AND scope = 'sandbox') OR (request = $3 AND ("
                         "  (id = $4 AND state <> 'approved') OR (expires_at > $6 AND ("
                         "   state = 'pending' OR (state = 'approved' AND ((scope = 'sandbox' AND "
                         "(id = $4 OR $3 = ''))"
                         "    OR (scope = 'once' AND coalesce(used_by, $5) = $5))))))))"
                         " ORDER BY state = 'pending', id LIMIT 1",
                         SQL_TEXT(question->sandbox->id), SQL_TEXT(question->rule),
                         SQL_TEXT(question->request), SQL_TEXT(question->id ? question->id : ""),
                         SQL_TEXT(question->ticket ? question->ticket : ""), SQL_INT(clock_now())),
                     error);
}

static json_t *insert(const Question *question, GError **error)
{
    const Sandbox *sandbox = question->sandbox;
    int64_t now = clock_now();
    auto_json json_t *pending =
        store_rows(SQL("SELECT id FROM approvals WHERE sandbox_id = $1 AND state = 'pending'"
                       " AND expires_at > $2",
                       SQL_TEXT(sandbox->id), SQL_INT(now)),
                   error);
    if (json_array_size(pending) >= MAX_PENDING) {
        error_set(error, ERROR_QUOTA, "%d of the sandbox's requests wait already", MAX_PENDING);
        return NULL;
    }
    if (!pending ||
        !store_run(SQL("DELETE FROM approvals WHERE sandbox_id = $1 AND expires_at < $2"
                       " AND NOT (state = 'rejected' AND scope = 'sandbox') AND id <= (SELECT id"
                       " FROM approvals WHERE sandbox_id = $1 ORDER BY id DESC LIMIT 1 OFFSET $3)",
                       SQL_TEXT(sandbox->id), SQL_INT(now), SQL_INT(MAX_KEPT)),
                   error))
        return NULL;
    g_autofree char *id = id_new(APPROVAL_PREFIX);
    store_notify(TOPIC_APPROVALS, sandbox->organization_id);
    return store_row(
        SQL("INSERT INTO approvals (id, organization_id, sandbox_id, request, rule, note, state,"
            " created_at, deadline_at, expires_at)"
            " VALUES ($1, $2, $3, $4, $5, $6, 'pending', $7, $8, $8) RETURNING *",
            SQL_TEXT(id), SQL_TEXT(sandbox->organization_id), SQL_TEXT(sandbox->id),
            SQL_TEXT(question->request), SQL_TEXT(question->rule), SQL_TEXT(question->note),
            SQL_INT(now), SQL_INT(now + SECONDS(timeout_seconds))),
        error);
}

/* Uses up an approval for once, or keeps a pending one that another request has left. */
static json_t *join(const Question *question, const Approval *shared, GError **error)
{
    if (shared->state == APPROVAL_APPROVED && shared->scope == APPROVAL_ONCE)
        return store_row(SQL("UPDATE approvals SET used_by = $2 WHERE id = $1 RETURNING *",
                             SQL_TEXT(shared->id), SQL_TEXT(question->ticket)),
                         error);
    if (shared->scope != APPROVAL_SCOPE_UNSET || shared->expires_at == shared->deadline_at ||
        shared->deadline_at <= clock_now())
        return json_incref(shared->row);
    store_notify(TOPIC_APPROVALS, shared->organization_id);
    return store_row(SQL("UPDATE approvals SET expires_at = deadline_at WHERE id = $1 RETURNING *",
                         SQL_TEXT(shared->id)),
                     error);
}

static Approval *put(const Question *question, GError **error)
{
    g_autoptr(Transaction) transaction = store_begin(STORE_LAZY, error);
    auto_json json_t *found = transaction ? find_shared(question, error) : NULL;
    if (!found)
        return NULL;
    g_autoptr(Approval) shared =
        json_object_size(found) > 0 ? approval_from_row(json_incref(found)) : NULL;
    g_autoptr(Approval) approval =
        approval_from_row(shared ? join(question, shared, error) : insert(question, error));
    return approval && store_commit(transaction, error) ? g_steal_pointer(&approval) : NULL;
}

static bool is_under_ceiling(const Destination *rule)
{
    return network_ceiling()->len == 0 ||
           destinations_cover(network_ceiling(), rule, UNLISTED_PORTS_WEB);
}

Approval *approval_ask(const Sandbox *sandbox, const Need *need, const char *id, const char *ticket,
                       GError **error)
{
    g_autoptr(Destination) wide = need_destination(need, false);
    g_autoptr(Destination) exact = need_destination(need, true);
    if (!wide || !exact || !exact->limit) {
        error_set(error, ERROR_INVALID, "no rule can describe the request");
        return NULL;
    }
    auto_json json_t *request = need_to_json(need);
    auto_json json_t *rule = destination_to_json(is_under_ceiling(wide) ? wide : exact);
    g_auto(Question) question = {sandbox, one_spelling(request), one_spelling(rule), NULL, id,
                                 ticket};
    return put(&question, error);
}

Approval *approval_ask_for_rule(const Sandbox *sandbox, const json_t *rule, const char *note,
                                GError **error)
{
    g_autoptr(Destination) wanted = destination_from_json(rule, error);
    if (!wanted)
        return NULL;
    if (note && strlen(note) > NOTE_MAX_SIZE) {
        error_set(error, ERROR_INVALID, "the reason may be at most %d bytes", NOTE_MAX_SIZE);
        return NULL;
    }
    if (!is_under_ceiling(wanted)) {
        error_set(error, ERROR_FORBIDDEN,
                  "that exceeds this deployment's egress ceiling, so nobody can approve it");
        return NULL;
    }
    auto_json json_t *normal = destination_to_json(wanted);
    g_auto(Question) question = {sandbox, one_spelling(NULL), one_spelling(normal), note};
    return put(&question, error);
}

bool approval_leave(const Sandbox *sandbox, const char *id, bool may_return, GError **error)
{
    g_autoptr(Transaction) transaction = store_begin(STORE_LAZY, error);
    if (!transaction)
        return false;
    store_notify(TOPIC_APPROVALS, sandbox->organization_id);
    return store_run(SQL("UPDATE approvals SET expires_at = $3 WHERE id = $1 AND sandbox_id = $2"
                         " AND state = 'pending' AND expires_at > $3",
                         SQL_TEXT(id), SQL_TEXT(sandbox->id),
                         SQL_INT(clock_now() + (may_return ? RETURN_TIME : 0))),
                     error) &&
           store_commit(transaction, error);
}

Approval *approval_get(const Caller *caller, const char *id, GError **error)
{
    if (!id_is_valid(id, APPROVAL_PREFIX)) {
        error_set(error, ERROR_INVALID, "an approval's id is `" APPROVAL_PREFIX "` and a UUID");
        return NULL;
    }
    return approval_from_row(
        store_find("approval",
                   SQL(SELECT_APPROVALS "approvals.id = $1 AND approvals.organization_id = $2",
                       SQL_TEXT(id), SQL_TEXT(caller->organization_id)),
                   error));
}

GPtrArray *approval_list(const Caller *caller, const ApprovalQuery *query, GError **error)
{
    auto_json json_t *rows = store_rows(
        SQL(SELECT_APPROVALS "approvals.organization_id = $1 AND approvals.expires_at >= $2"
                             " AND sandbox_id = coalesce($3, sandbox_id)"
                             " AND approvals.state = coalesce($4, approvals.state)"
                             " AND approvals.id > $5 ORDER BY approvals.id LIMIT $6",
            SQL_TEXT(caller->organization_id),
            SQL_INT(query->is_pending ? clock_now() + 1 : query->since),
            SQL_TEXT(query->sandbox_id), SQL_TEXT(query->is_pending ? "pending" : NULL),
            SQL_TEXT(query->after_id ? query->after_id : ""), SQL_INT(query->limit)),
        error);
    if (!rows)
        return NULL;
    GPtrArray *approvals = g_ptr_array_new_with_free_func((GDestroyNotify)approval_free);
    for (size_t i = 0; i < json_array_size(rows); i++)
        g_ptr_array_add(approvals, approval_from_row(json_incref(json_array_get(rows, i))));
    return approvals;
}

/* The policy that the sandbox will have once the updates that wait are done. Building on the
 * stored one could bring back what one of those takes away. */
static json_t *coming_policy(const Sandbox *sandbox, GError **error)
{
    g_autoptr(GPtrArray) pending = operation_list_pending(sandbox->id, error);
    for (guint i = pending ? pending->len : 0; i > 0; i--) {
        const Operation *operation = pending->pdata[i - 1];
        const json_t *policy = operation->params.network_policy;
        if (policy)
            return json_deep_copy(policy);
    }
    return pending ? network_document_of(sandbox, error) : NULL;
}

static Operation *add_rule(const Caller *caller, const Sandbox *sandbox, json_t *rule,
                           GError **error)
{
    auto_json json_t *policy = coming_policy(sandbox, error);
    if (!policy)
        return NULL;
    json_array_append(json_object_get(json_object_get(policy, "egress"), "allow"), rule);
    auto_json json_t *admitted = network_admit(policy, error);
    SandboxChange change = {.network_policy = admitted, .user_id = caller->user_id};
    return admitted && network_check_change(caller, sandbox, admitted, error)
               ? lifecycle_update(sandbox, &change, error)
               : NULL;
}

/* The guest chooses the request. With `GET //a` and a body it would get a rule for every method on
 * every path, from a person who was shown a read. */
static bool has_rule_as_shown(const Approval *approval)
{
    Need need = need_from_json(approval->request);
    if (need.kind == NEED_READ || !need.method || !need.path)
        return true;
    g_autofree char *pattern = path_pattern_for(need.path);
    return !g_str_has_suffix(pattern, "/**") && !method_only_reads(need.method);
}

static bool check_answer(const Approval *approval, ApprovalState answer, ApprovalScope scope,
                         GError **error)
{
    if (!approval->request && answer == APPROVAL_APPROVED && scope == APPROVAL_ONCE)
        return fail(error, ERROR_INVALID,
                    "an agent has asked for a rule, which holds for the sandbox's life");
    if (approval->state == APPROVAL_PENDING && answer == APPROVAL_APPROVED &&
        scope == APPROVAL_FOR_SANDBOX && !has_rule_as_shown(approval))
        return fail(error, ERROR_INVALID,
                    "a rule for this request would allow other paths or methods too; approve it "
                    "once, or add a rule to the policy");
    if (approval->state == APPROVAL_PENDING ||
        (approval->state == answer && approval->scope == scope))
        return true;
    if (approval->state == APPROVAL_EXPIRED)
        return fail(error, ERROR_CONFLICT, "the request no longer waits");
    return fail(error, ERROR_CONFLICT, "the request has been %s already",
                state_names[approval->state]);
}

/* An answer for the sandbox's life answers the others that need the same rule too. */
static bool store_answer(const Caller *caller, const Approval *approval, ApprovalState answer,
                         ApprovalScope scope, GError **error)
{
    store_notify(TOPIC_APPROVALS, approval->organization_id);
    return store_run(
        SQL("UPDATE approvals SET state = $4, scope = $5, answered_by = $6, expires_at = $8"
            " WHERE sandbox_id = $2 AND state = 'pending'"
            " AND (id = $1 OR ($5 = 'sandbox' AND rule = $3 AND expires_at > $7))",
            SQL_TEXT(approval->id), SQL_TEXT(approval->sandbox_id),
            SQL_TEXT(json_get_string(approval->row, "rule")), SQL_TEXT(state_names[answer]),
            SQL_TEXT(scope_names[scope]), SQL_TEXT(caller->user_id), SQL_INT(clock_now()),
            SQL_INT(clock_now() + USE_TIME)),
        error);
}

/* If this is lost, the requests learn of the answer at their next turn. */
static void wake_requests(const Sandbox *sandbox)
{
    auto_json json_t *params = json_pack("{s:s}", "sandbox_id", sandbox->id);
    json_decref(node_request(
        sandbox->node_id, &(RpcRequest){WORKER_EGRESS_ANSWERED, params, deadline_in(WAKE_TIMEOUT)},
        NULL));
}

Approval *approval_answer(const Caller *caller, const char *id, ApprovalState answer,
                          ApprovalScope scope, GError **error)
{
    g_autoptr(Transaction) transaction = store_begin(STORE_DURABLE, error);
    g_autoptr(Approval) approval = transaction ? approval_get(caller, id, error) : NULL;
    g_autoptr(Sandbox) sandbox = approval ? sandbox_lock(approval->sandbox_id, error) : NULL;
    if (!sandbox)
        return NULL;
    if (scope == APPROVAL_SCOPE_UNSET)
        scope = !approval->request && answer == APPROVAL_APPROVED ? APPROVAL_FOR_SANDBOX
                                                                  : APPROVAL_ONCE;
    if (!check_answer(approval, answer, scope, error))
        return NULL;
    if (approval->state != APPROVAL_PENDING)
        return g_steal_pointer(&approval);
    bool adds_rule = answer == APPROVAL_APPROVED && scope == APPROVAL_FOR_SANDBOX;
    g_autoptr(Operation) update =
        adds_rule ? add_rule(caller, sandbox, approval->rule, error) : NULL;
    if ((adds_rule && !update) || !store_answer(caller, approval, answer, scope, error) ||
        !store_commit(transaction, error))
        return NULL;
    bool is_in_force =
        !update || operation_wait_success(update->id, deadline_in(UPDATE_TIMEOUT), error);
    wake_requests(sandbox);
    return is_in_force ? approval_get(caller, id, error) : NULL;
}
