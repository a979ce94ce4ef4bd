#include "gateway/http/admit.h"

#include "gateway/secret/own.h"

#include <string.h>

/* Git reads no answer until it has sent its pack. */
#define PUSH_MAX_DRAINED ((size_t)2 << 30)

G_STATIC_ASSERT(REQUEST_MAX_BODY_WANTED <= EXCHANGE_MAX_PEEK);

void admission_clear(Admission *admission)
{
    network_rules_clear(&admission->rules);
    consent_leave(&admission->consent, true);
    g_clear_pointer(&admission->body, g_bytes_unref);
    if (admission->git_report)
        g_string_free(g_steal_pointer(&admission->git_report), TRUE);
}

static RequestVerdict decide(const Admission *admission, const Exchange *exchange)
{
    const Flow *flow = exchange->flow;
    const HttpHead *head = exchange->request.head;
    EgressRequest request = {
        .method = head->method,
        .target = head->target,
        .headers = head->headers,
        .header_count = head->header_count,
        .is_tls = exchange->is_tls,
        .is_upgrade = http_head_upgrade(head),
        .has_body = head->body_size != HTTP_SIZE_ABSENT && head->body_size != 0,
        .is_body_large = head->body_size == HTTP_SIZE_CHUNKED ||
                         head->body_size > (int64_t)REQUEST_MAX_BODY_WANTED,
        .is_body_whole = admission->is_body_whole,
    };
    if (admission->body)
        request.body = g_bytes_get_data(admission->body, &request.body_size);
    return verdict_for_request(&flow->rules, &flow->route, &flow->verdict, &request);
}

static Progress read_body(Admission *admission, Exchange *exchange)
{
    const HttpMessage *request = &exchange->request;
    size_t wanted = admission->verdict.body_wanted;
    Progress progress = exchange_peek(exchange, wanted);
    if (progress != PROGRESS_DONE)
        return progress;
    size_t size = MIN(http_message_size(request), wanted);
    g_bytes_unref(admission->body);
    admission->body = g_bytes_new(http_message_bytes(request), size);
    admission->is_body_whole = size == http_message_size(request) &&
                               (request->has_ended || request->head->body_size == (int64_t)size);
    admission->verdict = decide(admission, exchange);
    return PROGRESS_DONE;
}

static Progress reach_verdict(Admission *admission, Exchange *exchange)
{
    const NetworkRules *rules = &exchange->flow->rules;
    if (admission->rules.policy != rules->policy || admission->rules.site != rules->site) {
        network_rules_clear(&admission->rules);
        admission->rules = network_rules_copy(rules);
        admission->verdict = decide(admission, exchange);
        admission->is_approved = false;
        consent_restart(&admission->consent);
    }
    Progress progress = PROGRESS_DONE;
    while (progress == PROGRESS_DONE && admission->verdict.outcome == REQUEST_NEEDS_BODY)
        progress = read_body(admission, exchange);
    exchange->action = need_kind_name(admission->verdict.need);
    exchange->refs = admission->verdict.refs[0] ? admission->verdict.refs : NULL;
    return progress;
}

static char *path_of(const Exchange *exchange)
{
    const char *target = exchange->request.head->target;
    return g_strndup(target, strcspn(target, "?"));
}

static void conclude(RequestVerdict *verdict, RequestOutcome outcome, const char *reason,
                     const char *approval_id)
{
    verdict->outcome = outcome;
    verdict->reason = reason;
    if (approval_id)
        g_snprintf(verdict->rule, sizeof verdict->rule, "approval:%s", approval_id);
}

/* Returns false while the request waits. */
static bool ask(Admission *admission, const Exchange *exchange)
{
    RequestVerdict *verdict = &admission->verdict;
    g_autofree char *path = path_of(exchange);
    path[MIN(strlen(path), NEED_TEXT_SIZE)] = '\0';
    Need need = request_verdict_need(verdict, &exchange->flow->route, path);
    const char *reason = NULL;
    Progress progress = consent_await(&admission->consent, exchange->flow->task, &need, &reason);
    admission->is_approved = progress == PROGRESS_DONE;
    if (progress == PROGRESS_DONE)
        conclude(verdict, REQUEST_ALLOWED, "allowed", admission->consent.id);
    else if (progress == PROGRESS_FAILED)
        conclude(verdict, REQUEST_DENIED, reason, admission->consent.id);
    return progress != PROGRESS_WAITING;
}

static HttpHead *refusal_head(const RequestVerdict *verdict, int status, const char *type)
{
    HttpHead *head = http_response_new(status);
    http_header_add(head, "X-Space-Denied", verdict->reason);
    http_header_add(head, "Content-Type", type);
    return head;
}

static Progress refuse_push(Admission *admission, Exchange *exchange)
{
    if (exchange_drain(exchange, PUSH_MAX_DRAINED) == PROGRESS_WAITING)
        return PROGRESS_WAITING;
    exchange_respond(
        exchange, refusal_head(&admission->verdict, 200, "application/x-git-receive-pack-result"),
        admission->git_report->str, admission->git_report->len);
    return PROGRESS_FAILED;
}

/* NULL unless the body is a push whose client takes a report. */
static GString *make_git_report(const Admission *admission, const char *message)
{
    if (admission->verdict.dialect != DIALECT_GIT_PUSH || !admission->body)
        return NULL;
    size_t size = 0;
    const char *start = g_bytes_get_data(admission->body, &size);
    g_auto(GitPush) push = git_push_parse(start, size);
    return push.wants_report && push.refs->len > 0 ? git_push_refusal(&push, message) : NULL;
}

/* Each client gets the reason in the form that it shows to its user. */
static Progress refuse(Admission *admission, Exchange *exchange)
{
    const RequestVerdict *verdict = &admission->verdict;
    if (!exchange->flow->verdict.is_allowed) {
        exchange_deny(exchange, verdict->rule, verdict->reason, NULL);
        return PROGRESS_FAILED;
    }
    exchange_record_denial(exchange, verdict->rule, verdict->reason, verdict->detail);
    exchange->must_close = true;
    g_autofree char *path = path_of(exchange);
    g_autofree char *text = request_verdict_explain(verdict, &exchange->flow->route, path);
    g_autofree char *message = g_strconcat("space: ", text, NULL);
    admission->git_report = make_git_report(admission, message);
    if (admission->git_report)
        return refuse_push(admission, exchange);
    if (verdict->dialect != DIALECT_JSON) {
        exchange_refuse(exchange, verdict->reason, text);
        return PROGRESS_FAILED;
    }
    auto_json json_t *json = json_pack("{s:o}", "message", json_text(message));
    g_autofree char *body = json_format(json);
    exchange_respond(exchange, refusal_head(verdict, 403, "application/json"), body, strlen(body));
    return PROGRESS_FAILED;
}

static Progress record(const Admission *admission, Exchange *exchange)
{
    const RequestVerdict *verdict = &admission->verdict;
    if (!verdict->may_write && !admission->is_approved)
        return PROGRESS_DONE;
    AuditEvent event = exchange_event(exchange, AUDIT_ALLOW, verdict->rule, verdict->reason);
    Progress progress = audit_record_passing(&event, exchange->flow->task);
    if (progress == PROGRESS_FAILED)
        exchange_deny(exchange, "platform", "audit_unavailable", "its audit record cannot be kept");
    return progress;
}

Progress admit_request(Admission *admission, Exchange *exchange)
{
    const RequestVerdict *verdict = &admission->verdict;
    if (admission->git_report)
        return refuse_push(admission, exchange);
    Progress progress = reach_verdict(admission, exchange);
    if (progress != PROGRESS_DONE)
        return progress;
    if (verdict->outcome == REQUEST_ASKS && !ask(admission, exchange))
        return PROGRESS_WAITING;
    consent_leave(&admission->consent, false);
    if (verdict->outcome != REQUEST_ALLOWED)
        return refuse(admission, exchange);
    progress = record(admission, exchange);
    if (progress == PROGRESS_DONE && verdict->drops_credentials)
        own_credentials_drop(exchange->request.head, admission->rules.policy,
                             exchange->flow->route.name, verdict->credential_rules);
    return progress;
}

bool admit_review(const Admission *admission, const Exchange *exchange)
{
    if (!exchange->flow->verdict.needs_requests)
        return true;
    const RequestVerdict *before = &admission->verdict;
    RequestVerdict now = decide(admission, exchange);
    return now.outcome == REQUEST_ALLOWED ||
           (now.outcome == REQUEST_ASKS && admission->is_approved && now.need == before->need &&
            g_str_equal(now.method, before->method) && g_str_equal(now.refs, before->refs));
}
