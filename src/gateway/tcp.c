/* A connection is first decided by what was dialled, and then again by the name in its greeting.
 *
 *   HTTP         each request is decided and passed on by itself (web.c)
 *   TLS          terminated if the verdict says so, and then its content is looked at in turn
 *   all else     relayed as it is
 *
 * On 80 and 443 the client speaks first. Elsewhere the server may, so an allowed connection is
 * made at once and both sides are watched. */
#include "gateway/tcp.h"

#include "base/thread.h"
#include "gateway/dns/dns.h"
#include "gateway/http/web.h"
#include "gateway/tls/greeting.h"
#include "gateway/tls/intercept.h"

#include <netinet/in.h>
#include <poll.h>

#define GREETING_TIMEOUT SECONDS(20)
/* How long a denied client gets to show that it would understand a 403. */
#define DENIAL_TIMEOUT MILLISECONDS(500)
/* How long bytes that may be the start of HTTP are held back. */
#define HOLD_TIMEOUT MILLISECONDS(250)
#define IDLE_TIMEOUT HOURS(12)

typedef struct {
    GByteArray *bytes;
    size_t passed; /* of them, sent upstream while it was still unclear what they are */
    Greeting greeting;
} Opening;

static void opening_clear(Opening *opening)
{
    g_byte_array_unref(opening->bytes);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Opening, opening_clear)

/* Returns false at the end of the guest's input. */
static bool read_from_guest(Flow *flow, Opening *opening, short *ret_wait)
{
    uint8_t buffer[4096];
    ssize_t count = stream_try_read(flow->guest, buffer, sizeof buffer, ret_wait, NULL);
    if (count > 0) {
        g_byte_array_append(opening->bytes, buffer, (guint)count);
        opening->greeting = greeting_classify(opening->bytes->data, opening->bytes->len);
    }
    return count > 0 || *ret_wait != 0;
}

static bool has_server_spoken(Flow *flow, short *ret_wait)
{
    char byte = 0;
    ssize_t count = flow->upstream ? stream_try_read(flow->upstream, &byte, 1, ret_wait, NULL) : -1;
    if (count > 0)
        stream_unread(flow->upstream, &byte, 1);
    return flow->upstream && *ret_wait == 0;
}

static bool pass_held_bytes(Flow *flow, Opening *opening)
{
    size_t start = opening->passed;
    opening->passed = opening->bytes->len;
    return stream_write(flow->upstream, opening->bytes->data + start, opening->passed - start,
                        deadline_in(GREETING_TIMEOUT), NULL);
}

/* Reads until the greeting is clear, the server speaks, or time is up. What has not been passed on
 * is put back into the guest's stream. */
static void await_greeting(Flow *flow, Opening *opening, Deadline deadline)
{
    while (opening->greeting.kind == GREETING_INCOMPLETE) {
        struct pollfd waits[] = {{stream_fd(flow->guest)},
                                 {flow->upstream ? stream_fd(flow->upstream) : -1}};
        if (!read_from_guest(flow, opening, &waits[0].events))
            break;
        if (!waits[0].events)
            continue;
        if (has_server_spoken(flow, &waits[1].events))
            break;
        bool is_holding = flow->upstream && opening->passed < opening->bytes->len;
        int timeout = deadline_poll_ms(is_holding ? deadline_in(HOLD_TIMEOUT) : deadline);
        if (poll(waits, 2, timeout) == 0 && !(is_holding && pass_held_bytes(flow, opening)))
            break;
    }
    if (opening->bytes->len > opening->passed)
        stream_unread(flow->guest, opening->bytes->data + opening->passed,
                      opening->bytes->len - opening->passed);
}

static void deny(Flow *flow, const char *detail)
{
    flow_record_denial(flow, detail);
    flow_reset(flow);
}

static void refuse(Flow *flow, const char *reason, const char *detail)
{
    flow_overrule(flow, reason);
    deny(flow, detail);
}

static void relay(Flow *flow)
{
    g_autoptr(GError) error = NULL;
    if (flow->verdict.is_allowed && flow_connect(flow, &error) &&
        stream_relay(flow->guest, flow->upstream, IDLE_TIMEOUT, NULL))
        return;
    if (!flow->verdict.is_allowed)
        flow_record_denial(flow, error ? error->message : NULL);
    flow_reset(flow);
}

static Deadline greeting_deadline(const Flow *flow)
{
    if (port_is_web(flow->route.port))
        return deadline_in(GREETING_TIMEOUT);
    return deadline_in(flow->upstream ? IDLE_TIMEOUT : DENIAL_TIMEOUT);
}

#define SLOW_GREETING "the start of an HTTP request or TLS handshake came in slow pieces"

/* What a terminated connection carries, on a port that may not be the web's. */
static void serve_decrypted(Flow *flow)
{
    g_autoptr(GError) error = NULL;
    if (flow->verdict.is_allowed)
        intercept_connect(flow, &error);
    g_auto(Opening) opening = {g_byte_array_new()};
    await_greeting(flow, &opening, greeting_deadline(flow));
    if (opening.greeting.kind == GREETING_HTTP && opening.passed > 0)
        refuse(flow, "malformed", SLOW_GREETING);
    else if (opening.greeting.kind == GREETING_HTTP)
        web_serve(flow, true);
    else if (flow->upstream || !flow->verdict.is_allowed)
        relay(flow);
    else
        flow_reset(flow);
}

static void serve_tls(Flow *flow, const Greeting *greeting)
{
    g_autoptr(GError) error = NULL;
    g_autofree char *name = NULL;
    if (greeting->has_name && !web_read_name(greeting->name, greeting->name_size, &name, &error)) {
        refuse(flow, "bad_name", error->message);
        return;
    }
    flow_decide(flow, name);
    if (!flow->verdict.is_intercepted) {
        relay(flow);
        return;
    }
    /* Recorded now, in case the client goes without asking for anything. */
    if (!flow->verdict.is_allowed)
        flow_record_denial(flow, NULL);
    if (!intercept_accept(flow, &error)) {
        if (flow->verdict.is_allowed)
            flow_record_failure(flow, "guest_handshake_failed", error);
    } else if (port_is_web(flow->route.port)) {
        web_serve(flow, true);
    } else {
        serve_decrypted(flow);
    }
}

static void serve_greeted(Flow *flow, const Opening *opening)
{
    GreetingKind kind = opening->greeting.kind;
    if (kind == GREETING_TLS || kind == GREETING_BAD_TLS)
        flow->protocol = "tls";
    if (kind == GREETING_OTHER || kind == GREETING_INCOMPLETE) {
        relay(flow);
    } else if ((kind != GREETING_TLS || opening->passed > 0) && flow->upstream &&
               verdict_may_leave_unread(&flow->rules, &flow->route, &flow->verdict)) {
        flow_mark_opaque(flow);
        relay(flow);
    } else if (opening->passed > 0) {
        refuse(flow, "malformed", SLOW_GREETING);
    } else if (kind == GREETING_BAD_TLS) {
        refuse(flow, "malformed", "the TLS ClientHello is malformed");
    } else if (kind == GREETING_TLS) {
        serve_tls(flow, &opening->greeting);
    } else {
        web_serve(flow, false);
    }
}

static void *serve_flow(void *data)
{
    g_autoptr(Flow) flow = data;
    if (flow->route.port == DNS_PORT) {
        dns_serve_stream(flow->guest);
        return NULL;
    }
    bool is_web = port_is_web(flow->route.port);
    if (flow_decide(flow, NULL) && !is_web && !flow_connect(flow, NULL) &&
        flow->verdict.is_allowed) {
        flow_reset(flow);
        return NULL;
    }
    g_auto(Opening) opening = {g_byte_array_new()};
    await_greeting(flow, &opening, greeting_deadline(flow));
    /* Else a greeting could dodge the rules on names by being slow. */
    if (is_web && opening.greeting.kind == GREETING_INCOMPLETE && flow->verdict.is_allowed)
        refuse(flow, "no_host_name", "the client sent no whole greeting in time");
    else
        serve_greeted(flow, &opening);
    return NULL;
}

void tcp_accept(int fd)
{
    struct sockaddr_in dialled = {0};
    getsockname(fd, (struct sockaddr *)&dialled, &(socklen_t){sizeof dialled});
    Address address = address_from_ipv4(ntohl(dialled.sin_addr.s_addr));
    Flow *flow = flow_open(stream_new(fd), &address, ntohs(dialled.sin_port));
    if (flow && !thread_start("tcp", serve_flow, flow, NULL))
        flow_close(flow);
}
