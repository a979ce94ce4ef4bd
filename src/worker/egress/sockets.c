#include "worker/egress/sockets.h"

#include "base/cleanup.h"
#include "wire/link.h"
#include "worker/network.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/un.h>

#define FLAGS (SOCK_CLOEXEC | SOCK_NONBLOCK)
#define BACKLOG 256
#define UDP_BUFFER_SIZE (1 << 20)

/* An abstract name belongs to the network namespace, and goes with the gateway. The VMM can reach
 * it too, so each end checks that root made the other. */
static const struct sockaddr_un link_address = {AF_UNIX, "\0gateway"};

static bool set_option(int fd, int level, int option, int value)
{
    return setsockopt(fd, level, option, &value, sizeof value) == 0;
}

static bool bind_transparently(int fd)
{
    struct sockaddr_in address = {AF_INET, htons(GATEWAY_PORT), {htonl(INADDR_LOOPBACK)}};
    return set_option(fd, IPPROTO_IP, IP_TRANSPARENT, 1) &&
           bind(fd, (struct sockaddr *)&address, sizeof address) == 0;
}

static bool make_inside(void *data, GError **error)
{
    int *fds = ((GatewaySockets *)data)->fds;
    int link = *fds++ = socket(AF_UNIX, SOCK_SEQPACKET | FLAGS, 0);
    int tcp = *fds++ = socket(AF_INET, SOCK_STREAM | FLAGS, 0);
    int udp = *fds++ = socket(AF_INET, SOCK_DGRAM | FLAGS, 0);
    int raw = *fds = socket(AF_INET, SOCK_RAW | FLAGS, IPPROTO_RAW);
    struct sockaddr_in guest = {AF_INET, 0, {inet_addr(LINK_WORKLOAD_GUEST_IP)}};
    return (bind(link, (const struct sockaddr *)&link_address, sizeof link_address) == 0 &&
            listen(link, BACKLOG) == 0 && set_option(tcp, SOL_SOCKET, SO_REUSEADDR, 1) &&
            set_option(tcp, IPPROTO_TCP, TCP_NODELAY, 1) && bind_transparently(tcp) &&
            listen(tcp, BACKLOG) == 0 && set_option(udp, IPPROTO_IP, IP_RECVORIGDSTADDR, 1) &&
            set_option(udp, SOL_SOCKET, SO_RCVBUFFORCE, UDP_BUFFER_SIZE) &&
            bind_transparently(udp) &&
            connect(raw, (struct sockaddr *)&guest, sizeof guest) == 0) ||
           fail_errno(error, "cannot make the gateway's sockets");
}

bool gateway_sockets_make(int network_fd, GatewaySockets *sockets, GError **error)
{
    return network_run_inside(network_fd, make_inside, sockets, error);
}

void gateway_sockets_done(GatewaySockets *sockets)
{
    for (size_t i = 0; i < GATEWAY_FD_COUNT; i++)
        fd_clear(&sockets->fds[i]);
}

static bool connect_inside(void *ret_fd, GError **error)
{
    auto_fd int fd = socket(AF_UNIX, SOCK_SEQPACKET | FLAGS, 0);
    struct ucred peer;
    if (connect(fd, (const struct sockaddr *)&link_address, sizeof link_address) < 0 ||
        getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) < 0)
        return fail_errno(error, "cannot connect to the gateway");
    if (peer.uid != 0)
        return fail(error, ERROR_INTERNAL, "another process has taken the gateway's place");
    *(int *)ret_fd = g_steal_fd(&fd);
    return true;
}

int gateway_sockets_connect(int network_fd, GError **error)
{
    int fd = -1;
    network_run_inside(network_fd, connect_inside, &fd, error);
    return fd;
}
