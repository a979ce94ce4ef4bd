/* A connection is first decided by what was dialled, and then again by the name in its greeting.
 *
 *   [connect_early] -> read_greeting -+-> serve_http    each request is decided (http/forward.h)
 *          ^                          +-> relay_bytes   what is neither HTTP nor terminated
 *          +------- accept_tls <------+                 then its content is looked at in turn
 *
 * On 80 and 443 the client speaks first. Elsewhere the server may, so an allowed connection is
 * made early and both sides are watched. A connection to a peer is relayed unread. */
#include "gateway/tcp.h"

#include "gateway/dns/dns.h"
#include "gateway/http/session1.h"
#include "gateway/http/session2.h"
#include "gateway/tls/greeting.h"
#include "gateway/tls/intercept.h"

#include <netinet/in.h>
#include <string.h>

#define GREETING_TIMEOUT SECONDS(20)
/* How long a denied client gets to show that it would understand a 403. */
#define DENIAL_TIMEOUT MILLISECONDS(500)
/* How long bytes that may be the start of HTTP are held back. */
#define HOLD_TIMEOUT MILLISECONDS(250)
#define IDLE_TIMEOUT HOURS(12)
#define PIPE_SIZE 65536
#define SSH_GREETING "SSH-"
#define SSH_MAX_LINE_SIZE 255

/* One direction of a relay of bytes. It reads only when it has sent all that it holds. */
typedef struct {
    char *buffer;
    size_t start, end;
    bool is_done;
} Pipe;

typedef struct Connection Connection;
/* Returns false once the connection is over. */
typedef bool (*Stage)(Connection *connection);

struct Connection {
    Task task;
    Stage stage;
    Flow *flow;
    Upstream *upstream; /* may be NULL */
    Handshake with_guest, with_upstream;

    GByteArray *opening; /* the guest's first bytes */
    size_t passed;       /* of them, sent upstream while it was still unclear what they are */
    Greeting greeting;
    Deadline greeting_deadline;

    Pipe up, down;
    Forwarder *forwarder;
    Session1 *session1;
    Session2 *session2;
    DnsStream *dns;
};

static bool read_greeting(Connection *connection);

static bool enter(Connection *connection, Stage stage)
{
    connection->stage = stage;
    task_wake(&connection->task);
    return true;
}

static bool reset(const Connection *connection)
{
    transport_reset_on_close(connection->flow->guest);
    return false;
}

static bool refuse(const Connection *connection, const char *reason, const char *detail)
{
    flow_overrule(connection->flow, "platform", reason);
    flow_record_denial(connection->flow, detail);
    return reset(connection);
}

static void drop_upstream(Connection *connection)
{
    g_clear_pointer(&connection->upstream, upstream_free);
    handshake_clear(&connection->with_upstream);
}

/* A denial becomes the flow's verdict. */
static Progress connect_upstream(Connection *connection, GError **error)
{
    if (!connection->upstream)
        connection->upstream = upstream_new(connection->flow);
    Progress progress =
        connection->with_guest.is_done
            ? intercept_connect(connection->upstream, &connection->with_upstream, error)
            : upstream_connect(connection->upstream, error);
    if (progress == PROGRESS_FAILED) {
        flow_adopt_denial(connection->flow, *error);
        drop_upstream(connection);
    }
    return progress;
}

static bool move_bytes(Pipe *pipe, Transport *from, Transport *to)
{
    size_t count = 0;
    if (!pipe->is_done && pipe->start == pipe->end) {
        Progress progress = transport_read(from, pipe->buffer, PIPE_SIZE, &count);
        if (progress != PROGRESS_DONE)
            return progress == PROGRESS_WAITING;
        *pipe = (Pipe){pipe->buffer, 0, count, count == 0};
        if (pipe->is_done)
            stream_end_writing(to->stream);
    }
    if (pipe->is_done)
        return true;
    Progress progress =
        transport_write(to, pipe->buffer + pipe->start, pipe->end - pipe->start, &count);
    pipe->start += progress == PROGRESS_DONE ? count : 0;
    return progress != PROGRESS_FAILED;
}

static bool relay_bytes(Connection *connection)
{
    Transport *guest = connection->flow->guest, *server = connection->upstream->transport;
    if (!move_bytes(&connection->up, guest, server) ||
        !move_bytes(&connection->down, server, guest) ||
        task_is_past(&connection->task, guest->last_used + IDLE_TIMEOUT))
        return reset(connection);
    return !connection->up.is_done || !connection->down.is_done;
}

/* Of the guest's identification line, or 0 if it has sent none. */
static size_t ssh_line_size(const Connection *connection)
{
    const GByteArray *opening = connection->opening;
    if (opening->len < strlen(SSH_GREETING) ||
        memcmp(opening->data, SSH_GREETING, strlen(SSH_GREETING)) != 0)
        return 0;
    const uint8_t *end = memchr(opening->data, '\n', MIN(opening->len, SSH_MAX_LINE_SIZE));
    return end ? (size_t)(end - opening->data) + 1 : 0;
}

/* A web server on 443 may serve other names too, so it gets no more than that line. */
static bool check_ssh_server(Connection *connection)
{
    Transport *guest = connection->flow->guest, *server = connection->upstream->transport;
    Pipe *up = &connection->up, *down = &connection->down;
    if (up->end == 0) {
        up->end = ssh_line_size(connection);
        stream_read_exact(guest->stream, up->buffer, up->end, 0, NULL);
    }
    if (up->start < up->end && !move_bytes(up, guest, server))
        return reset(connection);
    size_t count = 0;
    Progress progress =
        transport_read(server, down->buffer + down->end, PIPE_SIZE - down->end, &count);
    down->end += count;
    if (down->end < strlen(SSH_GREETING) && (count > 0 || progress == PROGRESS_WAITING) &&
        !task_is_past(&connection->task, guest->last_used + GREETING_TIMEOUT))
        return true;
    if (down->end >= strlen(SSH_GREETING) &&
        memcmp(down->buffer, SSH_GREETING, strlen(SSH_GREETING)) == 0)
        return enter(connection, relay_bytes);
    return refuse(connection, "no_host_name", "the server does not speak SSH on this port");
}

static bool start_relay(Connection *connection)
{
    Flow *flow = connection->flow;
    if (flow->verdict.is_allowed && flow->verdict.needs_requests)
        return refuse(connection, "not_http", "its rules are by request, so only HTTP may pass");
    g_autoptr(GError) error = NULL;
    Progress progress =
        flow->verdict.is_allowed ? connect_upstream(connection, &error) : PROGRESS_FAILED;
    if (!flow->verdict.is_allowed)
        flow_record_denial(flow, error ? error->message : NULL);
    if (progress != PROGRESS_DONE)
        return progress == PROGRESS_WAITING || reset(connection);
    connection->up.buffer = g_malloc(PIPE_SIZE);
    connection->down.buffer = g_malloc(PIPE_SIZE);
    return enter(connection, flow->route.is_ssh ? check_ssh_server : relay_bytes);
}

static bool advance_session(Connection *connection)
{
    return connection->session2 ? session2_advance(connection->session2)
                                : session1_advance(connection->session1);
}

/* By ALPN, or by the start of its preface, which is enough to classify a greeting. */
static bool speaks_http2(const Connection *connection)
{
    static const char preface[] = "PRI * HTTP/";
    const GByteArray *opening = connection->opening;
    return connection->with_guest.protocol == ALPN_HTTP2 ||
           (opening->len >= strlen(preface) &&
            memcmp(opening->data, preface, strlen(preface)) == 0);
}

static bool serve_http(Connection *connection)
{
    bool is_http2 = speaks_http2(connection);
    connection->forwarder =
        forwarder_new(connection->flow, connection->with_guest.is_done, is_http2);
    if (connection->upstream)
        pool_adopt(&connection->forwarder->pool, g_steal_pointer(&connection->upstream),
                   connection->with_upstream.is_done);
    if (is_http2)
        connection->session2 = session2_new(connection->forwarder);
    else
        connection->session1 = session1_new(connection->forwarder);
    return enter(connection, advance_session);
}

static bool await_greeting(Connection *connection)
{
    const Flow *flow = connection->flow;
    int64_t timeout = connection->upstream ? IDLE_TIMEOUT : DENIAL_TIMEOUT;
    if (port_is_web(flow->route.port) || (flow->verdict.is_allowed && flow->verdict.needs_requests))
        timeout = GREETING_TIMEOUT;
    connection->greeting_deadline = deadline_in(timeout);
    connection->greeting = (Greeting){GREETING_INCOMPLETE};
    g_byte_array_set_size(connection->opening, 0);
    return enter(connection, read_greeting);
}

/* Inside TLS a failure is not the end: a client of HTTP is told of it. */
static bool connect_early(Connection *connection)
{
    const Flow *flow = connection->flow;
    if (flow->verdict.needs_requests)
        return await_greeting(connection);
    g_autoptr(GError) error = NULL;
    Progress progress =
        flow->verdict.is_allowed ? connect_upstream(connection, &error) : PROGRESS_FAILED;
    if (progress == PROGRESS_FAILED && flow->verdict.is_allowed && !connection->with_guest.is_done)
        return reset(connection);
    return progress == PROGRESS_WAITING || await_greeting(connection);
}

static bool accept_tls(Connection *connection)
{
    Flow *flow = connection->flow;
    g_autoptr(GError) error = NULL;
    Progress progress = intercept_accept(flow, &connection->with_guest, &error);
    if (progress == PROGRESS_FAILED && flow->verdict.is_allowed)
        flow_record_failure(flow, connection->upstream, "guest_handshake_failed", error->message);
    if (progress != PROGRESS_DONE)
        return progress == PROGRESS_WAITING;
    bool is_http = port_is_web(flow->route.port) || connection->with_guest.protocol != ALPN_NONE;
    return enter(connection, is_http ? serve_http : connect_early);
}

static bool route_tls(Connection *connection)
{
    Flow *flow = connection->flow;
    const Greeting *greeting = &connection->greeting;
    g_autoptr(GError) error = NULL;
    g_autofree char *name = NULL;
    if (greeting->has_name && !flow_read_name(greeting->name, greeting->name_size, &name, &error))
        return refuse(connection, "bad_name", error->message);
    flow_decide(flow, name);
    if (connection->upstream && connection->upstream->is_stale)
        drop_upstream(connection);
    /* Recorded now, in case the client goes without asking for anything. */
    if (flow->verdict.is_intercepted && !flow->verdict.is_allowed)
        flow_record_denial(flow, NULL);
    return enter(connection, flow->verdict.is_intercepted ? accept_tls : start_relay);
}

#define SLOW_GREETING "the start of an HTTP request or TLS handshake came in slow pieces"

/* What a terminated connection carries, on a port that is not the web's. */
static bool route_decrypted(Connection *connection)
{
    if (connection->greeting.kind == GREETING_HTTP)
        return connection->passed > 0 ? refuse(connection, "malformed", SLOW_GREETING)
                                      : enter(connection, serve_http);
    const Verdict *verdict = &connection->flow->verdict;
    if (connection->upstream || !verdict->is_allowed || verdict->needs_requests)
        return enter(connection, start_relay);
    return reset(connection);
}

static bool route_plain(Connection *connection)
{
    Flow *flow = connection->flow;
    GreetingKind kind = connection->greeting.kind;
    /* Else a greeting could dodge the rules on names by being slow. */
    if (kind == GREETING_INCOMPLETE && port_is_web(flow->route.port) && flow->verdict.is_allowed)
        return refuse(connection, "no_host_name", "the client sent no whole greeting in time");
    if (kind == GREETING_OTHER && !flow->verdict.is_allowed && flow->route.port == 443 &&
        ssh_line_size(connection) > 0 && !flow_decide_as_ssh(flow)) {
        flow_record_denial(flow, "SSH passes on 443 only to a name whose entry lists that port");
        return reset(connection);
    }
    if (kind == GREETING_OTHER || kind == GREETING_INCOMPLETE)
        return enter(connection, start_relay);
    if (kind == GREETING_TLS || kind == GREETING_BAD_TLS)
        flow->protocol = "tls";
    if ((kind != GREETING_TLS || connection->passed > 0) && connection->upstream &&
        verdict_may_leave_unread(&flow->rules, &flow->route, &flow->verdict)) {
        flow_mark_opaque(flow);
        return enter(connection, start_relay);
    }
    if (connection->passed > 0)
        return refuse(connection, "malformed", SLOW_GREETING);
    if (kind == GREETING_BAD_TLS)
        return refuse(connection, "malformed", "the TLS ClientHello is malformed");
    return kind == GREETING_TLS ? route_tls(connection) : enter(connection, serve_http);
}

/* False once the greeting is clear, the guest is done, the server speaks, or time is up. */
static bool is_greeting_open(Connection *connection)
{
    Transport *guest = connection->flow->guest;
    Transport *server = connection->upstream ? connection->upstream->transport : NULL;
    GByteArray *opening = connection->opening;
    uint8_t buffer[4096];
    size_t count = 0;
    if (transport_read(guest, buffer, sizeof buffer, &count) != PROGRESS_WAITING) {
        g_byte_array_append(opening, buffer, (guint)count);
        if (count > 0)
            connection->greeting = greeting_classify(opening->data, opening->len);
        return count > 0 && connection->greeting.kind == GREETING_INCOMPLETE;
    }
    if (server && transport_peek(server) != PROGRESS_WAITING)
        return false;
    if (!server || connection->passed == opening->len)
        return !task_is_past(&connection->task, connection->greeting_deadline);
    if (task_is_past(&connection->task, guest->last_used + HOLD_TIMEOUT) &&
        transport_write(server, opening->data + connection->passed,
                        opening->len - connection->passed, &count) == PROGRESS_FAILED)
        return false;
    connection->passed += count;
    return true;
}

static bool read_greeting(Connection *connection)
{
    if (is_greeting_open(connection))
        return true;
    const GByteArray *opening = connection->opening;
    if (opening->len > connection->passed)
        transport_unread(connection->flow->guest, opening->data + connection->passed,
                         opening->len - connection->passed);
    return connection->with_guest.is_done ? route_decrypted(connection) : route_plain(connection);
}

static bool serve_dns(Connection *connection)
{
    if (!connection->dns)
        connection->dns = dns_stream_new(connection->flow->guest);
    return dns_stream_advance(connection->dns);
}

static bool decide_dialled(Connection *connection)
{
    Flow *flow = connection->flow;
    if (flow->route.port == DNS_PORT)
        return enter(connection, serve_dns);
    if (flow_decide_as_peer(flow))
        return enter(connection, start_relay);
    flow_decide(flow, NULL);
    return enter(connection, port_is_web(flow->route.port) ? await_greeting : connect_early);
}

static void run_connection(void *data)
{
    Connection *connection = data;
    if (connection->flow && !connection->flow->is_cut && connection->stage(connection))
        return;
    session1_free(connection->session1);
    session2_free(connection->session2);
    forwarder_free(connection->forwarder);
    dns_stream_free(connection->dns);
    drop_upstream(connection);
    handshake_clear(&connection->with_guest);
    flow_close(connection->flow);
    g_byte_array_unref(connection->opening);
    g_free(connection->up.buffer);
    g_free(connection->down.buffer);
    task_clear(&connection->task);
    g_free(connection);
}

void tcp_accept(G_GNUC_UNUSED void *unused)
{
    int fd = accept4(GATEWAY_FD_TCP, NULL, NULL, SOCK_NONBLOCK);
    if (fd < 0)
        return;
    struct sockaddr_in dialled = {0};
    getsockname(fd, (struct sockaddr *)&dialled, &(socklen_t){sizeof dialled});
    Address address = address_from_ipv4(ntohl(dialled.sin_addr.s_addr));
    Connection *connection = g_new(Connection, 1);
    *connection = (Connection){{run_connection, connection},
                               decide_dialled,
                               flow_open(&connection->task, fd, &address, ntohs(dialled.sin_port)),
                               .opening = g_byte_array_new()};
    run_connection(connection);
}
