#include "worker/jail/network.h"

#include "base/cleanup.h"
#include "base/file.h"
#include "base/thread.h"
#include "base/tool.h"
#include "rpc/gateway_methods.h"
#include "wire/link.h"
#include "worker/jail/jail.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/if_tun.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <sched.h>
#include <string.h>
#include <sys/ioctl.h>

#define OWN_NAMESPACE "/proc/thread-self/ns/net"

typedef struct {
    const char *name, *host_ip, *host_mac, *guest_ip, *guest_mac;
} Tap;

static const Tap taps[] = {
    {LINK_WORKLOAD_TAP, LINK_WORKLOAD_HOST_IP, LINK_WORKLOAD_HOST_MAC, LINK_WORKLOAD_GUEST_IP,
     LINK_WORKLOAD_GUEST_MAC},
    {LINK_AGENT_TAP, LINK_AGENT_HOST_IP, LINK_AGENT_HOST_MAC, LINK_AGENT_GUEST_IP,
     LINK_AGENT_GUEST_MAC},
};

/* The agent's tap takes only replies: with no bare SYN let in, the kernel matches each segment to
 * a connection that the host opened, and no connection tracking is needed. The workloads' TCP and
 * UDP go to the gateway, whatever their destination; with no gateway, they are rejected. */
// clang-format off
static const char firewall[] =
    "table inet space {\n"
    "  chain arriving {\n"
    "    type filter hook prerouting priority mangle; policy drop;\n"
    "    iifname " LINK_AGENT_TAP " ip saddr " LINK_AGENT_GUEST_IP " ip daddr " LINK_AGENT_HOST_IP
    " tcp sport " G_STRINGIFY(LINK_AGENT_PORT) " tcp flags & (syn | ack) != syn accept\n"
    "    iifname != " LINK_WORKLOAD_TAP " drop\n"
    "    meta nfproto != ipv4 drop\n"
    "    ip saddr != " LINK_WORKLOAD_GUEST_IP " drop\n"
    "    meta l4proto { tcp, udp } tproxy ip to 127.0.0.1:" G_STRINGIFY(GATEWAY_PORT) " accept\n"
    "    meta l4proto tcp reject with tcp reset\n"
    "    reject\n"
    "  }\n"
    "}\n";
// clang-format on

static void return_to(const int *home_fd)
{
    /* A thread left in a sandbox's namespace would do other sandboxes' work there. */
    if (*home_fd >= 0 && setns(*home_fd, CLONE_NEWNET) < 0)
        g_error("cannot return to the host's network: %s", g_strerror(errno));
}

bool network_run_inside(int network_fd, bool (*run)(void *data, GError **error), void *data,
                        GError **error)
{
    auto_fd int home = file_open(OWN_NAMESPACE, O_RDONLY, 0, error);
    if (home < 0)
        return false;
    if (setns(network_fd, CLONE_NEWNET) < 0)
        return fail_errno(error, "cannot enter the sandbox's network");
    bool succeeded = run(data, error);
    return_to(&home);
    return succeeded;
}

static struct ifreq request_for(const char *name)
{
    struct ifreq request = {0};
    g_strlcpy(request.ifr_name, name, sizeof request.ifr_name);
    return request;
}

static struct sockaddr ip_address(in_addr_t ip)
{
    union {
        struct sockaddr_in specific;
        struct sockaddr any;
    } address = {{.sin_family = AF_INET, .sin_addr.s_addr = ip}};
    return address.any;
}

static struct sockaddr mac_address(const char *text)
{
    struct sockaddr address = {.sa_family = ARPHRD_ETHER};
    link_parse_mac(text, (uint8_t *)address.sa_data);
    return address;
}

static bool set_address(int control, const char *name, unsigned long kind, struct sockaddr address)
{
    struct ifreq request = request_for(name);
    request.ifr_addr = address;
    return ioctl(control, kind, &request) == 0;
}

static bool bring_up(int control, const char *name)
{
    struct ifreq request = request_for(name);
    request.ifr_flags = IFF_UP;
    return ioctl(control, SIOCSIFFLAGS, &request) == 0;
}

static bool configure_tap(int control, const Tap *tap)
{
    struct arpreq neighbour = {.arp_pa = ip_address(inet_addr(tap->guest_ip)),
                               .arp_ha = mac_address(tap->guest_mac),
                               .arp_flags = ATF_PERM | ATF_COM};
    g_strlcpy(neighbour.arp_dev, tap->name, sizeof neighbour.arp_dev);
    return set_address(control, tap->name, SIOCSIFHWADDR, mac_address(tap->host_mac)) &&
           set_address(control, tap->name, SIOCSIFADDR, ip_address(inet_addr(tap->host_ip))) &&
           set_address(control, tap->name, SIOCSIFNETMASK,
                       ip_address(htonl(~0U << (32 - LINK_PREFIX_LENGTH)))) &&
           bring_up(control, tap->name) && ioctl(control, SIOCSARP, &neighbour) == 0;
}

/* Makes every address but the guest's a local one. The gateway can then answer as any of them,
 * and there is nowhere to forward a packet to. */
static bool claim_all_addresses(GError **error)
{
    struct {
        struct nlmsghdr header;
        struct rtmsg route;
        struct rtattr attribute;
        uint32_t interface;
    } request = {
        {sizeof request, RTM_NEWROUTE, NLM_F_REQUEST | NLM_F_CREATE | NLM_F_ACK},
        {AF_INET, .rtm_table = RT_TABLE_MAIN, RTPROT_STATIC, RT_SCOPE_HOST, RTN_LOCAL},
        {RTA_LENGTH(sizeof request.interface), RTA_OIF},
        if_nametoindex("lo"),
    };
    struct {
        struct nlmsghdr header;
        struct nlmsgerr outcome;
    } reply = {0};
    auto_fd int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
    if (send(fd, &request, sizeof request, 0) > 0 && recv(fd, &reply, sizeof reply, 0) > 0)
        errno = -reply.outcome.error;
    return errno == 0 || fail_errno(error, "cannot add the gateway's route");
}

/* Runs with descriptors of its own: a tap's, copied by another thread's fork, would keep the VMM
 * from opening that tap. */
static bool make_taps(G_GNUC_UNUSED void *data, GError **error)
{
    if (unshare(CLONE_FILES) < 0)
        return fail_errno(error, "unshare");
    auto_fd int control = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    for (const Tap *tap = taps; tap < taps + G_N_ELEMENTS(taps); tap++) {
        auto_fd int device = file_open("/dev/net/tun", O_RDWR, 0, error);
        struct ifreq request = request_for(tap->name);
        request.ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR;
        if (device < 0)
            return false;
        if (ioctl(device, TUNSETIFF, &request) < 0 ||
            ioctl(device, TUNSETGROUP, JAIL_TAP_GID) < 0 || ioctl(device, TUNSETPERSIST, 1) < 0)
            return fail_errno(error, "cannot make the %s tap", tap->name);
        /* Brought up while it is open. The kernel starts the queue of a link that has never had a
         * carrier up to a second after the VMM opens it, and drops our packets until then. */
        if (!configure_tap(control, tap))
            return fail_errno(error, "cannot configure the %s tap", tap->name);
    }
    return (bring_up(control, "lo") || fail_errno(error, "cannot bring up the loopback")) &&
           claim_all_addresses(error);
}

static bool set_kernel_options(GError **error)
{
    /* A new namespace inherits forwarding from the host's. */
    static const char no_ipv6[] = "/proc/sys/net/ipv6/conf/default/disable_ipv6";
    return file_write("/proc/sys/net/ipv4/ip_forward", "0", 1, 0, error) &&
           /* TIME_WAIT would use up the ports at some hundred requests a second. */
           file_write("/proc/sys/net/ipv4/tcp_max_tw_buckets", "0", 1, 0, error) &&
           (!file_exists(no_ipv6) || file_write(no_ipv6, "1", 1, 0, error));
}

int network_make(GError **error)
{
    auto_fd int home = file_open(OWN_NAMESPACE, O_RDONLY, 0, error);
    if (home < 0)
        return -1;
    if (unshare(CLONE_NEWNET) < 0) {
        error_set_errno(error, "cannot make a network namespace");
        return -1;
    }
    bool is_ready = set_kernel_options(error) && thread_run_apart(make_taps, NULL, error) &&
                    tool_run(ARGV("nft", firewall), NULL, NULL, error);
    int network_fd = is_ready ? file_open(OWN_NAMESPACE, O_RDONLY, 0, error) : -1;
    return_to(&home);
    return network_fd;
}

int network_of_process(pid_t pid, GError **error)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/ns/net", pid);
    return file_open(path, O_RDONLY, 0, error);
}

/* Replaces the type at `data` with the socket. */
static bool make_socket(void *data, GError **error)
{
    int *type_then_fd = data;
    *type_then_fd = socket(AF_INET, *type_then_fd | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    return *type_then_fd >= 0 || fail_errno(error, "cannot make a socket");
}

int network_socket(int network_fd, int type, GError **error)
{
    return network_run_inside(network_fd, make_socket, &type, error) ? type : -1;
}

static bool read_counters(void *data, GError **error)
{
    *(char **)data = file_read("/proc/thread-self/net/dev", 65536, NULL, error);
    return true;
}

void network_add_stats(int network_fd, json_t *stats)
{
    static const char label[] = LINK_WORKLOAD_TAP ":";
    g_autofree char *table = NULL;
    network_run_inside(network_fd, read_counters, (void *)&table, NULL);
    char *at = table ? strstr(table, label) : NULL;
    if (at)
        at += strlen(label);
    /* Eight columns of what the tap received, then what it sent; bytes come first in each. */
    int64_t columns[9] = {0};
    for (size_t i = 0; at && i < G_N_ELEMENTS(columns); i++)
        columns[i] = g_ascii_strtoll(at, &at, 10);
    json_object_set_new(stats, "network_tx_bytes", json_integer(columns[0]));
    json_object_set_new(stats, "network_rx_bytes", json_integer(columns[8]));
}
