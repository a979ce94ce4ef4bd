#include "gateway/dialer/dial.h"

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/socket.h"
#include "gateway/dialer/resolver.h"
#include "http/client.h"
#include "model/network/address.h"
#include "model/network/upstream_proxy.h"

#include <fcntl.h>
#include <linux/rtnetlink.h>
#include <netinet/in.h>
#include <string.h>
#include <sys/socket.h>

#define DIAL_TIMEOUT SECONDS(30)
/* For an address that is not the last to try. */
#define ATTEMPT_TIMEOUT SECONDS(5)
#define KEEPALIVE_SECONDS 60

/* The kernel's ways to say that no route leads there. */
static bool is_unroutable(int cause)
{
    return cause == ENETUNREACH || cause == EHOSTUNREACH || cause == EACCES || cause == EINVAL ||
           cause == EOPNOTSUPP || cause == EAFNOSUPPORT;
}

static bool is_routed_here(int fd, const Address *address, bool *ret, GError **error)
{
    size_t size = address_is_ipv4(address) ? 4 : 16;
    struct {
        struct nlmsghdr header;
        struct rtmsg route;
        struct rtattr attribute;
        uint8_t destination[16];
    } request = {
        {(uint32_t)(sizeof request - 16 + size), RTM_GETROUTE, NLM_F_REQUEST},
        {size == 4 ? AF_INET : AF_INET6, (uint8_t)(8 * size)},
        {(uint16_t)RTA_LENGTH(size), RTA_DST},
    };
    memcpy(request.destination, address->bytes + 16 - size, size);
    struct {
        struct nlmsghdr header;
        union {
            struct rtmsg route;
            int error;
        };
    } reply = {0};
    if (send(fd, &request, request.header.nlmsg_len, 0) < 0 ||
        recv(fd, &reply, sizeof reply, 0) < 0)
        return fail_errno(error, "cannot read the routing table");
    if (reply.header.nlmsg_type == RTM_NEWROUTE) {
        *ret |= reply.route.rtm_type != RTN_UNICAST;
        return true;
    }
    errno = -reply.error;
    return is_unroutable(errno) || fail_errno(error, "cannot read the routing table");
}

/* Whether the address, or the one that it wraps, is this host's own or a broadcast address of its
 * networks. It asks the routing table each time, because addresses come and go. */
static bool own_address_check(const Address *address, bool *ret_is_own, GError **error)
{
    auto_fd int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
    Address unwrapped = address_unwrap(address);
    *ret_is_own = false;
    return is_routed_here(fd, address, ret_is_own, error) &&
           (memcmp(&unwrapped, address, sizeof unwrapped) == 0 ||
            is_routed_here(fd, &unwrapped, ret_is_own, error));
}

/* ---- The operator's upstream HTTP proxy. Every connection goes through it as a CONNECT tunnel. */

/* Byte by byte, because what follows the head is the server's, and must stay in the socket. */
static HttpHead *read_answer(Stream *stream, Deadline deadline, GError **error)
{
    g_autoptr(GString) head = g_string_new(NULL);
    while (head->len < HTTP_MAX_HEAD_SIZE &&
           (head->len < 4 || memcmp(head->str + head->len - 4, "\r\n\r\n", 4) != 0)) {
        char byte = 0;
        if (!stream_read_exact(stream, &byte, 1, deadline, error))
            return NULL;
        g_string_append_c(head, byte);
    }
    return http_response_parse(head->str, head->len, error);
}

static bool open_tunnel(Stream *stream, const char *host, int port, Deadline deadline,
                        GError **error)
{
    g_autofree char *target = strchr(host, ':') ? g_strdup_printf("[%s]:%d", host, port)
                                                : g_strdup_printf("%s:%d", host, port);
    g_autoptr(HttpHead) request = http_request_new("CONNECT", target);
    http_header_add(request, "Host", target);
    if (upstream_proxy()->authorization)
        http_header_add(request, "Proxy-Authorization", upstream_proxy()->authorization);
    g_autoptr(GString) head = g_string_new(NULL);
    bool is_sent = http_head_format(request, head, error) &&
                   stream_write(stream, head->str, head->len, deadline, error);
    g_autoptr(HttpHead) answer = is_sent ? read_answer(stream, deadline, error) : NULL;
    return answer && (answer->status / 100 == 2 ||
                      fail(error, ERROR_UNAVAILABLE, "it answered %d", answer->status));
}

/* A socket with the tunnel open, or -1. `host` is a name or an address. */
static int proxy_connect(const char *host, int port, Deadline deadline, GError **error)
{
    g_autoptr(Stream) stream = http_connect(upstream_proxy()->origin, deadline, error);
    int fd = -1;
    if (stream && open_tunnel(stream, host, port, deadline, error) &&
        (fd = fcntl(stream_fd(stream), F_DUPFD_CLOEXEC, 0)) < 0)
        error_set_errno(error, "cannot keep the tunnel");
    if (fd < 0)
        error_prefix(error, "the upstream proxy");
    return fd;
}

typedef struct {
    const NetworkRules *rules;
    const EgressRoute *route;
    Deadline deadline;
    int fd;
    Address peer;
    GError *failure; /* the most telling one so far */
} Dial;

bool verdict_enforce(const Verdict *verdict, const char *subject, GError **error)
{
    if (verdict->is_allowed)
        return true;
    error_set(error, ERROR_FORBIDDEN, "%s is not allowed", subject ? subject : "the address");
    error_add_detail(error, "rule", verdict->rule);
    error_add_detail(error, "reason", verdict->reason);
    return false;
}

static int connect_directly(const Address *address, int port, bool is_udp, Deadline deadline,
                            GError **error)
{
    union {
        struct sockaddr any;
        struct sockaddr_in ipv4;
        struct sockaddr_in6 ipv6;
    } target = {.ipv6 = {AF_INET6, htons((uint16_t)port)}};
    if (address_is_ipv4(address))
        target.ipv4 =
            (struct sockaddr_in){AF_INET, htons((uint16_t)port), {htonl(address_to_ipv4(address))}};
    else
        memcpy(&target.ipv6.sin6_addr, address->bytes, sizeof address->bytes);
    auto_fd int fd = socket(target.any.sa_family,
                            (is_udp ? SOCK_DGRAM : SOCK_STREAM) | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0)
        error_set_errno(error, "cannot make a socket");
    if (fd < 0 || !socket_connect(fd, &target.any, sizeof target, deadline, error))
        return -1;
    socket_keep_alive(fd, KEEPALIVE_SECONDS, KEEPALIVE_SECONDS);
    return g_steal_fd(&fd);
}

static int connect_checked(const Dial *dial, const Address *address, Deadline deadline,
                           GError **error)
{
    const EgressRoute *route = dial->route;
    char text[ADDRESS_TEXT_SIZE];
    bool is_own = false;
    if (!own_address_check(address, &is_own, error))
        return -1;
    Verdict verdict = verdict_for_peer(dial->rules, address, route->port, is_own);
    if (!verdict_enforce(&verdict, address_format(address, text), error))
        return -1;
    /* What the operator has opened is inside, where a proxy does not lead. */
    if (!upstream_proxy()->origin || is_own || address_class(address) != ADDRESS_PUBLIC)
        return connect_directly(address, route->port, route->is_udp, deadline, error);
    if (route->is_udp) {
        verdict_enforce(&(Verdict){.rule = "platform", .reason = "udp_with_proxy"}, "UDP", error);
        return -1;
    }
    return proxy_connect(text, route->port, deadline, error);
}

/* A denial says more than a missing name, and a failure to reach an allowed address more still. */
static int rank(const GError *error)
{
    return error_is(error, ERROR_NOT_FOUND) ? 0 : error_is(error, ERROR_FORBIDDEN) ? 1 : 2;
}

static void keep_failure(Dial *dial, GError *failure)
{
    if (dial->failure && rank(dial->failure) >= rank(failure)) {
        g_error_free(failure);
        return;
    }
    g_clear_error(&dial->failure);
    dial->failure = failure;
}

static void try_address(Dial *dial, const Address *address, bool is_last)
{
    GError *failure = NULL;
    Deadline deadline =
        is_last ? dial->deadline : MIN(dial->deadline, deadline_in(ATTEMPT_TIMEOUT));
    dial->peer = *address;
    dial->fd = connect_checked(dial, address, deadline, &failure);
    if (failure)
        keep_failure(dial, failure);
}

static void try_family(Dial *dial, int family)
{
    if (dial->fd >= 0 || deadline_poll_ms(dial->deadline) == 0)
        return;
    g_autoptr(GError) failure = NULL;
    g_autoptr(GArray) addresses = resolver_find(dial->route->name, family, &failure);
    if (!addresses && !dial->failure)
        dial->failure = g_steal_pointer(&failure);
    for (size_t i = 0; addresses && i < addresses->len && dial->fd < 0; i++)
        if (deadline_poll_ms(dial->deadline) > 0)
            try_address(dial, &g_array_index(addresses, Address, i), i + 1 == addresses->len);
}

int dial_route(const NetworkRules *rules, const EgressRoute *route, bool is_by_name,
               char **ret_peer, GError **error)
{
    Dial dial = {rules, route, deadline_in(DIAL_TIMEOUT), -1};
    if (is_by_name && upstream_proxy()->resolves_names && !route->is_udp)
        return proxy_connect(route->name, route->port, dial.deadline, error);
    if (is_by_name) {
        /* IPv4 first: a host's IPv6 is the more often broken, and then each try is a timeout. */
        try_family(&dial, AF_INET);
        try_family(&dial, AF_INET6);
    } else {
        try_address(&dial, route->address, true);
    }
    g_autoptr(GError) failure = dial.failure;
    char text[ADDRESS_TEXT_SIZE];
    if (dial.fd >= 0)
        *ret_peer = g_strdup(address_format(&dial.peer, text));
    else if (failure)
        g_propagate_error(error, g_steal_pointer(&failure));
    else
        error_set(error, ERROR_UNAVAILABLE, "%s has no address", route->name);
    return dial.fd;
}
