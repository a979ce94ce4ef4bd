#include "gateway/http/forward.h"

#include "gateway/secret/form.h"

#include <string.h>

#define MAX_MASK_PATTERNS 256
#define MAX_RETRIES 3
/* A body up to this size can be sent again, if a server of HTTP/2 turns its request away. */
#define MAX_REPLAYED_SIZE 65536
#define SILENCE_TIMEOUT HOURS(1)

static Progress connect_upstream(Forward *forward);

static void fix_name(Forwarder *forwarder, const char *name)
{
    forwarder->has_fixed_name = true;
    forwarder->server_name = g_strdup(name);
    if (name)
        forwarder->server_and_port =
            g_strdup_printf("%s:%d", name, forwarder->pool.flow->route.port);
}

Forwarder *forwarder_new(Flow *flow, bool is_tls, bool is_http2)
{
    Forwarder *forwarder = g_new(Forwarder, 1);
    *forwarder = (Forwarder){{flow, is_tls, is_http2}, .mask = mask_new()};
    flow->protocol = is_tls ? "https" : "http";
    flow->reads_requests = true;
    if (is_tls)
        fix_name(forwarder, flow->route.name);
    return forwarder;
}

bool forwarder_is_spent(const Forwarder *forwarder)
{
    return mask_count(forwarder->mask) > MAX_MASK_PATTERNS;
}

void forwarder_free(Forwarder *forwarder)
{
    if (!forwarder)
        return;
    pool_clear(&forwarder->pool);
    g_free(forwarder->server_name);
    g_free(forwarder->server_and_port);
    mask_free(forwarder->mask);
    g_free(forwarder);
}

static Progress enter(Forward *forward, Progress (*stage)(Forward *forward))
{
    forward->stage = stage;
    return PROGRESS_DONE;
}

static void finish(Forward *forward)
{
    forward->stage = NULL;
    attempt_release(&forward->attempt);
}

static Progress refuse(Forward *forward, const char *reason, const char *detail)
{
    exchange_deny(&forward->exchange, "platform", reason, detail);
    return PROGRESS_FAILED;
}

static void fail_request(Forward *forward, const GError *error)
{
    g_autoptr(GError) shown = g_error_copy(error);
    mask_apply(forward->forwarder->mask, shown->message, strlen(shown->message));
    if (error_is(error, ERROR_PROTOCOL) && forward->attempt.upstream)
        flow_record_failure(forward->exchange.flow, forward->attempt.upstream, "bad_response",
                            shown->message);
    exchange_fail(&forward->exchange, shown);
    finish(forward);
}

void forward_refuse_malformed(Forward *forward, const GError *error)
{
    Exchange *exchange = &forward->exchange;
    exchange_record_denial(exchange, "platform", "malformed", error->message);
    if (!exchange->response.head)
        exchange_respond_text(exchange, http_response_new(http_malformed_status(error)), "%s",
                              error->message);
    exchange_fail(exchange, error);
    finish(forward);
}

static Progress relay(Forward *forward)
{
    Attempt *attempt = &forward->attempt;
    HttpMessage *reply = &attempt->reply, *response = &forward->exchange.response;
    g_autoptr(GError) error = NULL;
    if (http_proxy_can_pass(reply, response)) {
        task_wake(forward->exchange.flow->task);
        size_t size_before = http_message_size(response);
        if (http_proxy_pass(&forward->hooks, reply, response, &error))
            token_watch_see(&forward->injection.tokens, response, size_before);
        else
            fail_request(forward, error);
        return response->has_ended || error ? enter(forward, NULL) : PROGRESS_WAITING;
    }
    if (!reply->failure || http_message_size(reply) > 0)
        return PROGRESS_WAITING;
    if (!attempt_can_retry(attempt) || forward->retry_count++ == MAX_RETRIES ||
        !http_message_rewind(&forward->exchange.request)) {
        fail_request(forward, reply->failure);
        return PROGRESS_FAILED;
    }
    attempt_release(attempt);
    return enter(forward, connect_upstream);
}

static Progress start_relay(Forward *forward)
{
    attempt_start(&forward->attempt);
    return enter(forward, relay);
}

static void report_missing_secret(Exchange *exchange, const GError *error)
{
    bool is_refused = error_is(error, ERROR_NOT_FOUND) || error_is(error, ERROR_FORBIDDEN);
    HttpHead *head = http_response_new(is_refused ? 403 : 503);
    if (error_is(error, ERROR_TOO_LARGE))
        head->status = 413;
    if (error_is(error, ERROR_RATE_LIMITED)) {
        const char *seconds = error_detail(error, "retry_after");
        http_header_add(head, "Retry-After", seconds ? seconds : "1");
        head->status = 429;
    }
    exchange_respond_text(exchange, head, "no credential for %s: %s", exchange->flow->route.name,
                          error->message);
}

static Progress inject(Forward *forward)
{
    Exchange *exchange = &forward->exchange;
    Mask *mask = forward->forwarder->mask;
    g_autoptr(GError) error = NULL;
    Progress progress = inject_credentials(&forward->injection, forward->attempt.upstream, &error);
    if (progress == PROGRESS_FAILED)
        report_missing_secret(exchange, error);
    if (progress != PROGRESS_DONE)
        return progress;
    if (mask_count(mask) > 0)
        echo_guard(&forward->guard, mask, exchange->request.head, &forward->hooks);
    exchange->must_close |= forwarder_is_spent(forward->forwarder);
    return start_relay(forward);
}

static Progress connect_upstream(Forward *forward)
{
    g_autoptr(GError) error = NULL;
    Progress progress = pool_connect(&forward->forwarder->pool, &forward->attempt, &error);
    if (error_is(error, ERROR_FORBIDDEN))
        exchange_deny(&forward->exchange, error_detail(error, "rule"),
                      error_detail(error, "reason"), error->message);
    else if (error)
        fail_request(forward, error);
    if (progress != PROGRESS_DONE)
        return progress;
    return forward->retry_count > 0 ? start_relay(forward) : enter(forward, inject);
}

static Progress read_form(Forward *forward)
{
    Progress progress = exchange_peek(&forward->exchange, FORM_MAX_SIZE + 1);
    return progress == PROGRESS_DONE ? enter(forward, connect_upstream) : progress;
}

/* A server that expects no body may take one for the next request, whose Host nobody has seen. */
static bool has_unusual_body(const HttpHead *request)
{
    static const char *const methods[] = {"POST", "PUT", "PATCH", NULL};
    return request->body_size != HTTP_SIZE_ABSENT && request->body_size != 0 &&
           !g_strv_contains(methods, request->method);
}

static Progress admit(Forward *forward)
{
    Exchange *exchange = &forward->exchange;
    Admission *admission = &forward->admission;
    Progress progress = admit_request(admission, exchange);
    if (progress != PROGRESS_DONE)
        return progress;
    if (has_unusual_body(exchange->request.head))
        http_header_set(exchange->request.head, "Connection", "close");
    forward->injection = (Injection){admission->rules.policy, admission->verdict.credential_rules,
                                     &exchange->request, forward->forwarder->mask};
    bool reads_form = injection_reads_form(&forward->injection, exchange->flow->route.name);
    return enter(forward, reads_form ? read_form : connect_upstream);
}

/* True if Host is the server name, spelled as write_host would. Nearly every one is. */
static bool has_own_host(const Forwarder *forwarder, const HttpHead *request)
{
    const char *host = http_header_get(request, "Host");
    return forwarder->server_name && host &&
           (g_str_equal(host, forwarder->server_name) ||
            g_str_equal(host, forwarder->server_and_port));
}

static bool read_host(const HttpHead *request, char **ret_name, int *ret_port, GError **error)
{
    const char *header = http_header_get(request, "Host");
    g_autofree char *host = header && header[0] ? http_host_split(header, ret_port) : g_strdup("");
    return host ? flow_read_name(host, strlen(host), ret_name, error)
                : fail(error, ERROR_INVALID, "the Host header is malformed");
}

/* The server gets the name and port as they were judged: for others it might pick another site. */
static void write_host(const Flow *flow, HttpHead *request, bool has_port)
{
    int port = has_port ? flow->route.port : 0;
    char address[ADDRESS_TEXT_SIZE];
    bool is_named = flow->route.name && (flow->verdict.is_by_name || !flow->route.is_unnamed);
    if (!is_named && http_header_get(request, "Host"))
        return;
    const char *name = is_named ? flow->route.name : address_format(&flow->dialled, address);
    g_autofree char *with_port = port ? g_strdup_printf("%s:%d", name, port) : NULL;
    if (g_strcmp0(http_header_get(request, "Host"), port ? with_port : name) != 0)
        http_header_set(request, "Host", port ? with_port : name);
}

static Progress check_host(Forward *forward)
{
    Forwarder *forwarder = forward->forwarder;
    Flow *flow = forward->exchange.flow;
    HttpHead *request = forward->exchange.request.head;
    g_autoptr(GError) error = NULL;
    g_autofree char *name = NULL;
    int port = 0;
    bool is_own = has_own_host(forwarder, request);
    if (!is_own && !read_host(request, &name, &port, &error))
        return refuse(forward, "bad_name", error->message);
    if (forward->exchange.is_http2 && !forwarder->has_fixed_name)
        fix_name(forwarder, name);
    /* That refuses it. Should it wait first, the stage is still this one when the rules change. */
    if (!flow_decide(flow, forwarder->has_fixed_name ? forwarder->server_name : name))
        return admit_request(&forward->admission, &forward->exchange);
    if (!is_own && forwarder->has_fixed_name && g_strcmp0(name, forwarder->server_name) != 0) {
        g_autofree char *detail = g_strdup_printf(
            "the request is for %s, which is not the %s", name ? name : "no name",
            forward->exchange.is_tls ? "TLS server name" : "connection's first host");
        return refuse(forward, "host_mismatch", detail);
    }
    if (!is_own)
        write_host(flow, request, port != 0);
    bool wants_trailers = http_header_has_token(request, "TE", "trailers");
    http_strip_hop_by_hop(request);
    if (wants_trailers)
        http_header_add(request, "TE", "trailers");
    return enter(forward, admit);
}

Forward *forward_new(Forwarder *forwarder, HttpHead *request)
{
    Forward *forward = g_new(Forward, 1);
    *forward = (Forward){
        {forwarder->pool.flow,
         forwarder->pool.is_tls,
         forwarder->pool.is_guest_http2,
         {.head = request ? request : http_request_new("GET", "/"), .keep = MAX_REPLAYED_SIZE},
         .has_stand_in = !request},
        forwarder,
        check_host,
        .attempt = {&forward->exchange.request}};
    return forward;
}

void forward_free(Forward *forward)
{
    if (!forward)
        return;
    attempt_release(&forward->attempt);
    echo_guard_clear(&forward->guard);
    injection_clear(&forward->injection);
    admission_clear(&forward->admission);
    exchange_clear(&forward->exchange);
    g_free(forward);
}

/* A stage is done when it has named the next. One that fails has answered the request. */
void forward_advance(Forward *forward)
{
    Progress progress = PROGRESS_DONE;
    while (forward->stage && progress == PROGRESS_DONE && !forward->exchange.flow->is_cut)
        progress = forward->stage(forward);
    if (progress == PROGRESS_FAILED || (!forward->stage && forward->attempt.entry))
        finish(forward);
}

void forward_review(Forward *forward)
{
    Exchange *exchange = &forward->exchange;
    bool is_admitted = forward->stage && forward->stage != check_host && forward->stage != admit;
    if (is_admitted && !admit_review(&forward->admission, exchange))
        flow_cut(exchange->flow, exchange->flow->verdict.rule);
}

bool forward_check_silence(Forward *forward)
{
    const Flow *flow = forward->exchange.flow;
    if (!task_is_past(flow->task, flow->guest->last_used + SILENCE_TIMEOUT))
        return true;
    if (forward->exchange.response.head)
        return false;
    g_autoptr(GError) error = NULL;
    error_set(&error, ERROR_TIMEOUT, "nothing moved for an hour");
    fail_request(forward, error);
    return true;
}
