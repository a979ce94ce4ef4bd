#include "gateway/http/admit.h"

void admission_clear(Admission *admission)
{
    network_rules_clear(&admission->rules);
}

/* `with_body` says that none of the body has been taken. */
static RequestVerdict decide(const Exchange *exchange, bool with_body)
{
    const Flow *flow = exchange->flow;
    const HttpMessage *message = &exchange->request;
    const HttpHead *head = message->head;
    EgressRequest request = {
        .method = head->method,
        .target = head->target,
        .headers = head->headers,
        .header_count = head->header_count,
        .is_tls = exchange->is_tls,
        .is_upgrade = http_head_upgrade(head),
        .has_body = head->body_size != HTTP_SIZE_ABSENT && head->body_size != 0,
        .body = http_message_bytes(message),
        .body_size = with_body ? http_message_size(message) : 0,
        .is_body_whole = with_body && message->has_ended,
    };
    return verdict_for_request(&flow->rules, &flow->route, &flow->verdict, &request);
}

Progress admit_request(Admission *admission, Exchange *exchange)
{
    RequestVerdict *verdict = &admission->verdict;
    /* A body that is on its way is not parsed again for each piece. */
    Progress progress = verdict->outcome == REQUEST_NEEDS_BODY
                            ? exchange_peek(exchange, verdict->body_wanted)
                            : PROGRESS_DONE;
    if (progress != PROGRESS_DONE)
        return progress;
    *verdict = decide(exchange, true);
    if (verdict->outcome == REQUEST_NEEDS_BODY) {
        task_wake(exchange->flow->task);
        return PROGRESS_WAITING;
    }
    if (verdict->outcome != REQUEST_ALLOWED) {
        exchange_deny(exchange, verdict->rule, verdict->reason, verdict->detail);
        return PROGRESS_FAILED;
    }
    admission->rules = network_rules_copy(&exchange->flow->rules);
    return PROGRESS_DONE;
}

bool admit_review(G_GNUC_UNUSED const Admission *admission, const Exchange *exchange)
{
    return !exchange->flow->verdict.needs_requests ||
           decide(exchange, false).outcome == REQUEST_ALLOWED;
}
