#include "agent/flows.h"

#include "agent/system.h"
#include "wire/link.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <string.h>

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>

#define CONNECTED_STATES                                                                           \
    (1 << TCP_ESTABLISHED | 1 << TCP_FIN_WAIT1 | 1 << TCP_FIN_WAIT2 | 1 << TCP_CLOSE_WAIT |        \
     1 << TCP_LAST_ACK | 1 << TCP_CLOSING)

typedef struct {
    const char *guest_ip;
    int lister;
    int destroyer; /* apart, so that its errors stay out of a listing */
} Network;

static Network networks[] = {
    [FLOWS_AGENT] = {LINK_AGENT_GUEST_IP},
    [FLOWS_WORKLOAD] = {LINK_WORKLOAD_GUEST_IP},
};

void flows_open(FlowsNetwork network)
{
    networks[network].lister = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    networks[network].destroyer = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    require(networks[network].lister >= 0 && networks[network].destroyer >= 0,
            "open a socket for diagnostics");
}

static bool is_address(uint8_t family, const uint32_t address[4], in_addr_t ip)
{
    if (family == AF_INET)
        return address[0] == ip;
    const uint32_t mapped[4] = {0, 0, htonl(0xffff), ip};
    return memcmp(address, mapped, sizeof mapped) == 0;
}

static bool leaves_guest(const Network *network, const struct inet_diag_msg *flow)
{
    in_addr_t guest = inet_addr(network->guest_ip);
    return is_address(flow->idiag_family, flow->id.idiag_src, guest) &&
           !is_address(flow->idiag_family, flow->id.idiag_dst, guest);
}

/* A flow may have ended since it was listed, so the result is of no interest. */
static void destroy(const Network *network, const struct inet_diag_msg *flow)
{
    struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 body;
    } request = {
        {sizeof request, SOCK_DESTROY, NLM_F_REQUEST},
        {.sdiag_family = flow->idiag_family, .sdiag_protocol = IPPROTO_TCP, .id = flow->id}};
    write_all(network->destroyer, &request, sizeof request);
}

static bool drop_all_but(const Network *network, in_port_t spared_peer_port)
{
    /* Unlike its successor, this request covers both address families in one pass. */
    struct {
        struct nlmsghdr header;
        struct inet_diag_req body;
    } request = {{sizeof request, TCPDIAG_GETSOCK, NLM_F_REQUEST | NLM_F_DUMP},
                 {.idiag_states = CONNECTED_STATES}};
    if (!write_all(network->lister, &request, sizeof request))
        return false;

    for (;;) {
        _Alignas(struct nlmsghdr) char buffer[8192];
        ssize_t size = read(network->lister, buffer, sizeof buffer);
        if (size < 0)
            return false;
        for (struct nlmsghdr *message = (struct nlmsghdr *)buffer; NLMSG_OK(message, size);
             message = NLMSG_NEXT(message, size)) {
            if (message->nlmsg_type == NLMSG_DONE || message->nlmsg_type == NLMSG_ERROR) {
                int result = *(const int *)NLMSG_DATA(message);
                return result == 0 || fail_with(-result);
            }
            const struct inet_diag_msg *flow = NLMSG_DATA(message);
            if (flow->id.idiag_dport != spared_peer_port && leaves_guest(network, flow))
                destroy(network, flow);
        }
    }
}

bool flows_drop_dead(int current)
{
    struct sockaddr_in peer = {0};
    socklen_t size = sizeof peer;
    return getpeername(current, (struct sockaddr *)&peer, &size) == 0 &&
           drop_all_but(&networks[FLOWS_AGENT], peer.sin_port) &&
           drop_all_but(&networks[FLOWS_WORKLOAD], 0);
}
