/* One thread moves both directions, and never blocks but in one poll(). Each direction holds at
 * most one buffer, and reads only when that has been sent: this is the back-pressure. */
#include "http/proxy.h"

#include <poll.h>
#include <string.h>

#define BUFFER_SIZE 65536
#define MAX_INTERIM_RESPONSES 16

typedef struct {
    HttpBody *body; /* NULL while the response's head is awaited */
    Stream *from, *to;
    bool is_chunked;
    bool has_ended; /* all of it is in `pending`, or sent */
    GString *staged;
    char *buffer;
    size_t buffer_size;
    const char *pending; /* into `staged` or `buffer` */
    size_t pending_size;
    struct pollfd wait; /* fd is -1 unless it is blocked */
} Flow;

typedef struct {
    HttpExchange *exchange;
    const HttpProxy *proxy;
    HttpProxyResult *result;
    Flow up, down;
    HttpBody response_body;
    GString *scratch; /* the response's head, then the filter's output */
    int interim_count;
    bool is_tunnel, keeps_alive;
} Relay;

static bool is_hop_by_hop(const char *name)
{
    static const char *const names[] = {
        "Connection",
        "Keep-Alive",
        "TE",
        "Trailer",
        "Upgrade",
        "HTTP2-Settings",
        "Proxy-Authorization",
        "Proxy-Connection",
        "Proxy-Authenticate",
    };
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++)
        if ((name[0] & ~0x20) == names[i][0] && g_ascii_strcasecmp(name, names[i]) == 0)
            return true;
    return false;
}

void http_strip_hop_by_hop(HttpHead *head)
{
    /* Only WebSocket: after any other switch (h2c, TLS) requests would pass unchecked. */
    bool keeps_upgrade = (head->method || head->status == 101) && http_head_upgrade(head) &&
                         http_header_has_token(head, "Upgrade", "websocket");
    for (size_t i = http_header_get(head, "Connection") ? head->header_count : 0; i-- > 0;) {
        const char *name = head->headers[i].name;
        if (!is_hop_by_hop(name) && g_ascii_strcasecmp(name, "Host") != 0 &&
            http_header_has_token(head, "Connection", name))
            http_header_remove_at(head, i);
    }
    for (size_t i = head->header_count; i-- > 0;)
        if (is_hop_by_hop(head->headers[i].name))
            http_header_remove_at(head, i);
    if (keeps_upgrade) {
        http_header_add(head, "Connection", "Upgrade");
        http_header_add(head, "Upgrade", "websocket");
    }
}

static bool flow_is_done(const Flow *flow)
{
    return flow->has_ended && flow->pending_size == 0;
}

static bool flow_can_move(const Flow *flow)
{
    return !flow_is_done(flow) && flow->wait.fd < 0;
}

/* Takes the outcome of a call that did not go through: false if it was a failure. */
static bool flow_block(Flow *flow, const Stream *stream, short events)
{
    flow->wait = (struct pollfd){events ? stream_fd(stream) : -1, events};
    return events != 0;
}

static void flow_stage(Flow *flow)
{
    flow->pending = flow->staged->str;
    flow->pending_size = flow->staged->len;
}

static bool run_filter(Relay *relay, const char **bytes, size_t *size, GError **error)
{
    const HttpProxy *proxy = relay->proxy;
    GString *out = g_string_truncate(relay->scratch, 0);
    if ((*size > 0 && !proxy->filter(*bytes, *size, out, proxy->data, error)) ||
        (relay->down.has_ended && !proxy->filter("", 0, out, proxy->data, error)))
        return false;
    *bytes = out->str;
    *size = out->len;
    return true;
}

/* A small body gets a small buffer, which the allocator has at hand without a lock. */
static void flow_make_buffer(Flow *flow)
{
    if (flow->buffer)
        return;
    uint64_t announced = flow->body->remaining;
    flow->buffer_size = announced > 0 ? MIN(announced, BUFFER_SIZE) : BUFFER_SIZE;
    flow->buffer = g_malloc(flow->buffer_size);
}

/* Reads some of the body, and queues it behind what is staged. */
static bool flow_fill(Relay *relay, Flow *flow, GError **error)
{
    ssize_t count = 0;
    if (!http_body_is_done(flow->body)) {
        short events = 0;
        flow_make_buffer(flow);
        count = http_body_try_read(flow->body, flow->buffer, flow->buffer_size, &events, error);
        if (count < 0)
            return flow->pending_size > 0 ? events != 0 : flow_block(flow, flow->from, events);
    }
    const char *bytes = flow->buffer;
    size_t size = (size_t)count;
    flow->has_ended = http_body_is_done(flow->body);
    if (flow == &relay->down && relay->proxy->filter && !run_filter(relay, &bytes, &size, error))
        return false;
    if (!flow->is_chunked && flow->staged->len == 0) {
        flow->pending = bytes;
        flow->pending_size = size;
        return true;
    }
    if (size > 0 && flow->is_chunked)
        http_chunk_append(flow->staged, bytes, size);
    else if (size > 0)
        g_string_append_len(flow->staged, bytes, (gssize)size);
    if (flow->has_ended && flow->is_chunked)
        http_chunk_append(flow->staged, NULL, 0);
    flow_stage(flow);
    return true;
}

/* Follows a staged head with the bytes that came with it, so that both leave in one packet. */
static bool flow_start(Relay *relay, Flow *flow, HttpBody *body, GError **error)
{
    flow->body = body;
    flow->has_ended = false;
    flow->wait.fd = -1;
    flow_stage(flow);
    return !(http_body_is_done(body) || stream_has_pending(flow->from)) ||
           flow_fill(relay, flow, error);
}

static bool flow_drain(Flow *flow, GError **error)
{
    short events = 0;
    ssize_t count = stream_try_write(flow->to, flow->pending, flow->pending_size, &events, error);
    if (count < 0)
        return flow_block(flow, flow->to, events);
    flow->pending += count;
    flow->pending_size -= (size_t)count;
    if (flow->pending_size == 0)
        g_string_truncate(flow->staged, 0);
    return true;
}

static bool start_tunnel(Relay *relay, GError **error)
{
    relay->is_tunnel = true;
    relay->exchange->body = http_body_until_close(relay->up.from);
    relay->response_body = http_body_until_close(relay->down.from);
    relay->up.is_chunked = false;
    g_clear_pointer(&relay->up.buffer, g_free);
    return flow_start(relay, &relay->up, &relay->exchange->body, error) &&
           flow_start(relay, &relay->down, &relay->response_body, error);
}

static bool pass_interim(Relay *relay, HttpHead *response, GError **error)
{
    if (++relay->interim_count > MAX_INTERIM_RESPONSES)
        return fail(error, ERROR_PROTOCOL, "upstream sent too many interim responses");
    response->body_size = HTTP_SIZE_ABSENT;
    if (!relay->exchange->request->is_http_1_0 &&
        !http_head_format(response, relay->down.staged, error))
        return false;
    flow_stage(&relay->down);
    return true;
}

static bool pass_final(Relay *relay, HttpHead *response, GError **error)
{
    HttpExchange *exchange = relay->exchange;
    const HttpHead *own = exchange->response;
    for (size_t i = 0; i < own->header_count; i++)
        http_header_add(response, own->headers[i].name, own->headers[i].value);
    if (!http_exchange_commit(exchange, response, relay->down.staged, error))
        return false;
    relay->result->status = response->status;
    relay->down.is_chunked = response->body_size == HTTP_SIZE_CHUNKED;
    return response->status == 101 ? start_tunnel(relay, error)
                                   : flow_start(relay, &relay->down, &relay->response_body, error);
}

static bool take_response(Relay *relay, HttpHead *response, GError **error)
{
    const HttpHead *request = relay->exchange->request;
    relay->response_body = http_body_of_response(relay->down.from, response, request->method);
    relay->keeps_alive =
        http_head_keeps_alive(response) && !http_header_has_token(request, "Connection", "close") &&
        (response->body_size != HTTP_SIZE_ABSENT || http_body_is_done(&relay->response_body));
    http_strip_hop_by_hop(response);
    if (response->status == 101 &&
        !(http_head_upgrade(request) && http_head_upgrade(response) && flow_is_done(&relay->up)))
        return fail(error, ERROR_PROTOCOL, "upstream switched to a protocol that nobody asked for");
    const HttpProxy *proxy = relay->proxy;
    if (proxy->on_response && !proxy->on_response(response, proxy->data, error))
        return false;
    return response->status < 200 && response->status != 101 ? pass_interim(relay, response, error)
                                                             : pass_final(relay, response, error);
}

static bool read_response(Relay *relay, GError **error)
{
    short events = 0;
    if (http_head_try_gather(relay->down.from, relay->scratch, &events, error) < 0)
        return flow_block(&relay->down, relay->down.from, events);
    g_autoptr(HttpHead) response =
        http_response_parse(relay->scratch->str, relay->scratch->len, error);
    if (!response)
        return false;
    g_string_truncate(relay->scratch, 0);
    return take_response(relay, response, error);
}

static bool step_up(Relay *relay, GError **error)
{
    Flow *flow = &relay->up;
    if (flow->pending_size == 0 && !flow_fill(relay, flow, error))
        return false;
    /* An upstream that has stopped reading may still have answered. */
    if (flow->pending_size > 0 && !flow_drain(flow, NULL)) {
        flow->has_ended = true;
        flow->pending_size = 0;
        g_string_truncate(flow->staged, 0);
        relay->result->can_reuse = false;
    }
    if (relay->is_tunnel && flow_is_done(flow))
        stream_end_writing(flow->to);
    return true;
}

static bool step_down(Relay *relay, GError **error)
{
    Flow *flow = &relay->down;
    if (flow->pending_size == 0 &&
        !(flow->body ? flow_fill(relay, flow, error) : read_response(relay, error)))
        return false;
    return flow->pending_size == 0 || flow_drain(flow, error);
}

static bool wait_for_flows(Relay *relay, GError **error)
{
    struct pollfd watched[] = {relay->up.wait, relay->down.wait};
    /* With the request sent, all that the client can tell us is that it has left. */
    bool watches_client = flow_is_done(&relay->up);
    if (watches_client)
        watched[0] = (struct pollfd){stream_fd(relay->up.from), relay->is_tunnel ? 0 : POLLRDHUP};
    bool is_busy = flow_can_move(&relay->up) || flow_can_move(&relay->down);
    int64_t timeout = relay->proxy->idle_timeout;
    Deadline deadline = is_busy ? 0 : timeout ? deadline_in(timeout) : DEADLINE_NEVER;
    int ready = deadline_poll(watched, G_N_ELEMENTS(watched), deadline);
    if (ready < 0)
        return fail_errno(error, "poll");
    if (ready == 0 && !is_busy)
        return fail(error, ERROR_TIMEOUT, "nothing moved for %d seconds",
                    (int)(timeout / SECONDS(1)));
    if (watches_client && watched[0].revents && !watched[1].revents)
        return fail(error, ERROR_CLOSED, "the client has gone");
    if (watched[0].revents)
        relay->up.wait.fd = -1;
    if (watched[1].revents)
        relay->down.wait.fd = -1;
    return true;
}

static bool run_relay(Relay *relay, GError **error)
{
    Flow *up = &relay->up, *down = &relay->down;
    const HttpHead *request = relay->exchange->request;
    up->is_chunked = request->body_size == HTTP_SIZE_CHUNKED;
    if (!http_head_format(request, up->staged, error) ||
        !flow_start(relay, up, &relay->exchange->body, error))
        return false;
    if (!stream_has_pending(down->from))
        flow_block(down, down->from, POLLIN);
    for (unsigned turn = 1;; turn++) {
        if ((flow_can_move(up) && !step_up(relay, error)) ||
            (flow_can_move(down) && !step_down(relay, error)))
            return false;
        if (flow_is_done(down))
            return true;
        /* While one direction runs, the other is still looked at now and then. */
        bool is_blocked = !flow_can_move(up) && !flow_can_move(down);
        if ((is_blocked || turn % 8 == 0) && !wait_for_flows(relay, error))
            return false;
    }
}

static bool is_repeatable(const HttpHead *request)
{
    static const char *const methods[] = {"GET", "HEAD", "OPTIONS", "PUT", "DELETE", NULL};
    return (request->body_size == HTTP_SIZE_ABSENT || request->body_size == 0) &&
           g_strv_contains(methods, request->method);
}

bool http_proxy(HttpExchange *exchange, Stream *upstream, const HttpProxy *proxy,
                HttpProxyResult *ret_result, GError **error)
{
    *ret_result = (HttpProxyResult){.can_reuse = true};
    g_autoptr(GString) up_staged = g_string_sized_new(511);
    g_autoptr(GString) down_staged = g_string_sized_new(511);
    g_autoptr(GString) scratch = g_string_sized_new(511);
    Relay relay = {
        .exchange = exchange,
        .proxy = proxy,
        .result = ret_result,
        .up = {.from = exchange->stream, .to = upstream, .staged = up_staged},
        .down = {.from = upstream, .to = exchange->stream, .staged = down_staged, .wait.fd = -1},
        .scratch = scratch,
    };
    g_autoptr(GError) cause = NULL;
    exchange->is_finished = run_relay(&relay, &cause);
    g_free(relay.up.buffer);
    g_free(relay.down.buffer);
    ret_result->can_reuse &=
        exchange->is_finished && relay.keeps_alive && !relay.is_tunnel && flow_is_done(&relay.up);
    ret_result->can_retry = error_is(cause, ERROR_CLOSED) && !exchange->has_responded &&
                            scratch->len == 0 && relay.interim_count == 0 &&
                            is_repeatable(exchange->request) && !http_client_is_gone(exchange);
    if (cause)
        g_propagate_error(error, g_steal_pointer(&cause));
    return exchange->is_finished;
}

bool http_upstream_is_usable(Stream *upstream)
{
    if (!stream_has_pending(upstream) &&
        poll(&(struct pollfd){stream_fd(upstream), POLLIN}, 1, 0) == 0)
        return true;
    /* TLS has messages of its own, such as tickets. */
    char byte = 0;
    short events = 0;
    return stream_try_read(upstream, &byte, 1, &events, NULL) < 0 && events != 0;
}
