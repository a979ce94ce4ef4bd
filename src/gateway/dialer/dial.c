#include "gateway/dialer/dial.h"

#include "base/cleanup.h"
#include "base/socket.h"
#include "gateway/dialer/own_address.h"
#include "gateway/dialer/proxy.h"
#include "gateway/dialer/resolver.h"
#include "model/network/upstream_proxy.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>

#define DIAL_TIMEOUT SECONDS(30)
/* For an address that is not the last to try. */
#define ATTEMPT_TIMEOUT SECONDS(5)
#define KEEPALIVE_SECONDS 60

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
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int){KEEPALIVE_SECONDS}, sizeof(int));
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
