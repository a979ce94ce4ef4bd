#include "agent/network.h"

#include "agent/flows.h"
#include "agent/identity.h"
#include "agent/system.h"
#include "wire/link.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <net/route.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <string.h>
#include <sys/ioctl.h>

#include <linux/rtnetlink.h>

#define NIC_NAME "eth0" /* in each namespace */

typedef struct {
    const char *guest_mac, *guest_ip, *host_mac, *host_ip;
} Nic;

static const Nic workload_nic = {LINK_WORKLOAD_GUEST_MAC, LINK_WORKLOAD_GUEST_IP,
                                 LINK_WORKLOAD_HOST_MAC, LINK_WORKLOAD_HOST_IP};
static const Nic agent_nic = {LINK_AGENT_GUEST_MAC, LINK_AGENT_GUEST_IP, LINK_AGENT_HOST_MAC,
                              LINK_AGENT_HOST_IP};

static struct sockaddr make_address(in_addr_t ip, uint16_t port)
{
    union {
        struct sockaddr any;
        struct sockaddr_in inet;
    } address = {.inet = {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {ip}}};
    return address.any;
}

static int open_control(void)
{
    int control = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    require(control >= 0, "open a socket");
    return control;
}

/* The result holds the NIC's name and index. */
static struct ifreq find_nic(const Nic *nic)
{
    auto_fd int control = open_control();
    uint8_t mac[6];
    link_parse_mac(nic->guest_mac, mac);
    for (int index = 1;; index++) {
        require(index < 16 || fail_with(ENODEV), "find the NIC %s", nic->guest_mac);
        struct ifreq request = {.ifr_ifindex = index};
        if (ioctl(control, SIOCGIFNAME, &request) == 0 &&
            ioctl(control, SIOCGIFHWADDR, &request) == 0 &&
            memcmp(request.ifr_hwaddr.sa_data, mac, sizeof mac) == 0) {
            request.ifr_ifindex = index;
            return request;
        }
    }
}

static bool move_nic(int route_socket, int index, int namespace)
{
    struct {
        struct nlmsghdr header;
        struct ifinfomsg link;
        struct rtattr attribute;
        int namespace;
    } request = {{sizeof request, RTM_SETLINK, NLM_F_REQUEST | NLM_F_ACK},
                 {.ifi_index = index},
                 {RTA_LENGTH(sizeof(int)), IFLA_NET_NS_FD},
                 namespace};
    struct {
        struct nlmsghdr header;
        struct nlmsgerr result;
    } reply;
    return write_all(route_socket, &request, sizeof request) &&
           read(route_socket, &reply, sizeof reply) == sizeof reply &&
           (reply.result.error == 0 || fail_with(-reply.result.error));
}

static bool bring_up(int control, struct ifreq request)
{
    if (ioctl(control, SIOCGIFFLAGS, &request) < 0)
        return false;
    request.ifr_flags |= IFF_UP;
    return ioctl(control, SIOCSIFFLAGS, &request) == 0;
}

static void configure_nic(const Nic *nic)
{
    auto_fd int control = open_control();
    struct ifreq rename = find_nic(nic);
    strcpy(rename.ifr_newname, NIC_NAME);
    require(ioctl(control, SIOCSIFNAME, &rename) == 0, "rename %s", rename.ifr_name);
    /* The link carries none, and its solicitations would wake an idle guest. */
    write_setting(AT_FDCWD, "/proc/sys/net/ipv6/conf/" NIC_NAME "/disable_ipv6", "1");

    struct ifreq address = {.ifr_name = NIC_NAME,
                            .ifr_addr = make_address(inet_addr(nic->guest_ip), 0)};
    struct ifreq mask = {.ifr_name = NIC_NAME,
                         .ifr_netmask = make_address(htonl(~0U << (32 - LINK_PREFIX_LENGTH)), 0)};
    struct arpreq host = {.arp_pa = make_address(inet_addr(nic->host_ip), 0),
                          .arp_ha.sa_family = ARPHRD_ETHER,
                          .arp_flags = ATF_COM | ATF_PERM,
                          .arp_dev = NIC_NAME};
    link_parse_mac(nic->host_mac, (uint8_t *)host.arp_ha.sa_data);
    require(ioctl(control, SIOCSIFADDR, &address) == 0 &&
                ioctl(control, SIOCSIFNETMASK, &mask) == 0 && bring_up(control, address) &&
                ioctl(control, SIOCSARP, &host) == 0,
            "give the guest the address %s", nic->guest_ip);
}

static void configure_workload(void)
{
    configure_nic(&workload_nic);
    auto_fd int control = open_control();
    struct rtentry route = {.rt_dst = make_address(INADDR_ANY, 0),
                            .rt_genmask = make_address(INADDR_ANY, 0),
                            .rt_gateway = make_address(inet_addr(workload_nic.host_ip), 0),
                            .rt_flags = RTF_UP | RTF_GATEWAY};
    require(bring_up(control, (struct ifreq){.ifr_name = "lo"}) &&
                ioctl(control, SIOCADDRT, &route) == 0,
            "add the routes");
    if (!identity_write_file("/etc/resolv.conf", "nameserver " LINK_WORKLOAD_HOST_IP "\n"))
        report_failure("write /etc/resolv.conf");
}

static int open_namespace(void)
{
    int namespace = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
    require(namespace >= 0, "open the network namespace");
    return namespace;
}

static void enter_namespace(int namespace)
{
    require(setns(namespace, CLONE_NEWNET) == 0, "change the network namespace");
}

/* Returns the agent's namespace, which the caller is then in. */
static int isolate_agent_nic(void)
{
    int index = find_nic(&agent_nic).ifr_ifindex;
    auto_fd int route_socket = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
    require(route_socket >= 0 && unshare(CLONE_NEWNET) == 0, "make a network namespace");
    int namespace = open_namespace();
    require(move_nic(route_socket, index, namespace), "move the agent's NIC");
    configure_nic(&agent_nic);
    /* A restored guest meets the same port numbers again, so it must remember none. */
    require(write_setting(AT_FDCWD, "/proc/sys/net/ipv4/tcp_max_tw_buckets", "0") &&
                write_setting(AT_FDCWD, "/proc/sys/net/ipv4/tcp_no_metrics_save", "1"),
            "tune TCP");
    return namespace;
}

static int open_listener(void)
{
    int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct sockaddr address = make_address(inet_addr(agent_nic.guest_ip), LINK_AGENT_PORT);
    int on = 1;
    /* Deferring wakes a thread once, when the first bytes are there. */
    require(listener >= 0 && setsockopt(listener, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) == 0 &&
                setsockopt(listener, IPPROTO_TCP, TCP_DEFER_ACCEPT, &on, sizeof on) == 0 &&
                bind(listener, &address, sizeof address) == 0 && listen(listener, SOMAXCONN) == 0,
            "listen");
    return listener;
}

int network_start(void)
{
    auto_fd int workload_namespace = open_namespace();
    auto_fd int agent_namespace = isolate_agent_nic();
    flows_open(FLOWS_AGENT);

    enter_namespace(workload_namespace);
    configure_workload();
    flows_open(FLOWS_WORKLOAD);

    enter_namespace(agent_namespace);
    int listener = open_listener();
    enter_namespace(workload_namespace);
    return listener;
}
