#include "gateway/dialer/own_address.h"

#include "base/cleanup.h"

#include <linux/rtnetlink.h>
#include <string.h>
#include <sys/socket.h>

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

bool own_address_check(const Address *address, bool *ret_is_own, GError **error)
{
    auto_fd int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
    Address unwrapped = address_unwrap(address);
    *ret_is_own = false;
    return is_routed_here(fd, address, ret_is_own, error) &&
           (memcmp(&unwrapped, address, sizeof unwrapped) == 0 ||
            is_routed_here(fd, &unwrapped, ret_is_own, error));
}
