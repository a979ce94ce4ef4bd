#include "gateway/http/exchange.h"

#include "http/body.h"

/* Of all bodies that are read ahead at one time. */
#define MAX_PEEKED_SIZE ((size_t)64 << 20)

static size_t peeked_size;

void exchange_clear(Exchange *exchange)
{
    peeked_size -= exchange->peek_size;
    http_message_clear(&exchange->request);
    http_message_clear(&exchange->response);
}

static void invite_body(Exchange *exchange)
{
    HttpHead *request = exchange->request.head;
    if (exchange->request.has_ended || !http_header_has_token(request, "Expect", "100-continue"))
        return;
    http_header_remove(request, "Expect");
    g_queue_push_tail(&exchange->response.interim, http_response_new(100));
}

Progress exchange_peek(Exchange *exchange, size_t size)
{
    g_assert(size <= EXCHANGE_MAX_PEEK);
    HttpMessage *request = &exchange->request;
    if (request->has_ended || http_message_size(request) >= size)
        return PROGRESS_DONE;
    if (size <= request->read_ahead)
        return PROGRESS_WAITING;
    int64_t announced = request->head->body_size;
    peeked_size -= exchange->peek_size;
    exchange->peek_size = announced < 0 ? size : MIN(size, (size_t)announced);
    peeked_size += exchange->peek_size;
    if (peeked_size > MAX_PEEKED_SIZE) {
        exchange_respond_text(exchange, http_response_new(503),
                              "too many request bodies are being read ahead");
        return PROGRESS_FAILED;
    }
    request->read_ahead = size;
    invite_body(exchange);
    task_wake(exchange->flow->task);
    return PROGRESS_WAITING;
}

Progress exchange_drain(Exchange *exchange, size_t max_size)
{
    size_t size = http_message_size(&exchange->request);
    invite_body(exchange);
    http_message_take(&exchange->request, size);
    exchange->drained_size += size;
    if (size > 0)
        task_wake(exchange->flow->task);
    return exchange->request.has_ended || exchange->drained_size > max_size ? PROGRESS_DONE
                                                                            : PROGRESS_WAITING;
}

void exchange_respond(Exchange *exchange, HttpHead *head, const void *body, size_t size)
{
    HttpMessage *response = &exchange->response;
    g_assert(!response->head);
    head->body_size = (int64_t)size;
    response->head = head;
    response->has_ended = true;
    if (http_response_has_body(head->status, exchange->request.head->method))
        g_string_append_len(http_message_buffer(response), body, (gssize)size);
}

static const char *grpc_status_for(int status)
{
    switch (status) {
    case 403:
    case 421:
        return "7"; /* PERMISSION_DENIED */
    case 429:
        return "8"; /* RESOURCE_EXHAUSTED */
    case 504:
        return "4"; /* DEADLINE_EXCEEDED */
    default:
        return status < 500 ? "13" : "14"; /* INTERNAL, UNAVAILABLE */
    }
}

static void respond_to_grpc(Exchange *exchange, HttpHead *head, const char *text)
{
    g_autofree char *message = g_uri_escape_string(text, " !\"#$&'()*+,/:;<=>?@[]`{|}", FALSE);
    http_header_add(head, "Content-Type", "application/grpc");
    http_header_add(head, "grpc-status", grpc_status_for(head->status));
    http_header_add(head, "grpc-message", message);
    head->status = 200;
    exchange_respond(exchange, head, "", 0);
    head->body_size = HTTP_SIZE_ABSENT;
}

void exchange_respond_text(Exchange *exchange, HttpHead *head, const char *format, ...)
{
    g_autoptr(GString) text = g_string_new("space: ");
    va_list arguments;
    va_start(arguments, format);
    g_string_append_vprintf(text, format, arguments);
    va_end(arguments);
    if (exchange->is_http2 && http_head_is_grpc(exchange->request.head)) {
        respond_to_grpc(exchange, head, text->str);
        return;
    }
    g_string_append_c(text, '\n');
    http_header_add(head, "X-Content-Type-Options", "nosniff");
    http_header_add(head, "Content-Type", "text/plain; charset=utf-8");
    exchange_respond(exchange, head, text->str, text->len);
}

void exchange_refuse(Exchange *exchange, const char *reason, const char *text)
{
    exchange->must_close = true;
    /* A client of HTTP/2 then tries that host on a connection of its own. */
    bool is_misdirected = exchange->is_http2 && g_str_equal(reason, "host_mismatch");
    HttpHead *head = http_response_new(is_misdirected ? 421 : 403);
    http_header_add(head, "X-Space-Denied", reason);
    exchange_respond_text(exchange, head, "%s", text);
}

AuditEvent exchange_event(const Exchange *exchange, AuditKind kind, const char *rule,
                          const char *reason)
{
    const HttpHead *head = exchange->has_stand_in ? NULL : exchange->request.head;
    AuditEvent event = flow_event(exchange->flow, NULL, kind);
    event.rule = rule;
    event.reason = reason;
    event.method = head ? head->method : NULL;
    event.path = head ? head->target : NULL;
    event.action = exchange->action;
    event.refs = exchange->refs;
    return event;
}

void exchange_record_denial(Exchange *exchange, const char *rule, const char *reason,
                            const char *detail)
{
    AuditEvent event = exchange_event(exchange, AUDIT_DENY, rule, reason);
    event.detail = detail;
    audit_record(&event);
    exchange->flow->was_denied = true;
}

void exchange_deny(Exchange *exchange, const char *rule, const char *reason, const char *detail)
{
    const Flow *flow = exchange->flow;
    exchange_record_denial(exchange, rule, reason, detail);
    char address[ADDRESS_TEXT_SIZE];
    g_autofree char *text = g_strdup_printf("the sandbox may not reach %s:%d (rule %s, %s)%s%s",
                                            flow_host(flow, address), flow->route.port, rule,
                                            reason, detail ? ": " : "", detail ? detail : "");
    exchange_refuse(exchange, reason, text);
}

void exchange_fail(Exchange *exchange, const GError *error)
{
    const Flow *flow = exchange->flow;
    HttpMessage *response = &exchange->response;
    char address[ADDRESS_TEXT_SIZE];
    int status = error_is(error, ERROR_TIMEOUT) ? 504 : 502;
    exchange->must_close = true;
    if (!response->head && !(exchange->is_http2 && error_detail(error, "reset")))
        exchange_respond_text(exchange, http_response_new(status), "%s:%d: %s",
                              flow_host(flow, address), flow->route.port, error->message);
    else if (!response->has_ended && !response->failure)
        response->failure = g_error_copy(error);
}
