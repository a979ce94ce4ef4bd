#include "gateway/net/datagram.h"

#include "rpc/gateway_methods.h"

#include <glib.h>
#include <netinet/in.h>
#include <netinet/ip.h>
#include <netinet/ip_icmp.h>
#include <netinet/udp.h>
#include <stdbool.h>
#include <string.h>
#include <sys/socket.h>

/* What the tap's MTU leaves; a multiple of 8. */
#define FRAGMENT_SIZE 1480

ssize_t datagram_receive(uint8_t buffer[DATAGRAM_MAX_SIZE], Endpoints *ret_endpoints)
{
    struct sockaddr_in guest, far;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof far)];
    struct msghdr message = {.msg_name = &guest,
                             .msg_namelen = sizeof guest,
                             .msg_iov = &(struct iovec){buffer, DATAGRAM_MAX_SIZE},
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof control};
    ssize_t size = recvmsg(GATEWAY_FD_UDP, &message, MSG_DONTWAIT);
    const struct cmsghdr *header = size < 0 ? NULL : CMSG_FIRSTHDR(&message);
    if (!header || header->cmsg_type != IP_ORIGDSTADDR)
        return -1;
    memcpy(&far, CMSG_DATA(header), sizeof far);
    *ret_endpoints = (Endpoints){ntohl(guest.sin_addr.s_addr), ntohl(far.sin_addr.s_addr),
                                 ntohs(guest.sin_port), ntohs(far.sin_port)};
    return size;
}

/* The kernel fills in the checksum. */
static struct iphdr ip_header(uint32_t from, uint32_t to, uint8_t protocol, size_t payload_size)
{
    return (struct iphdr){.version = 4,
                          .ihl = 5,
                          .tot_len = htons((uint16_t)(sizeof(struct iphdr) + payload_size)),
                          .ttl = IPDEFTTL,
                          .protocol = protocol,
                          .saddr = htonl(from),
                          .daddr = htonl(to)};
}

/* The kernel does not fragment what a raw socket sends. */
static void send_to_guest(const Endpoints *endpoints, uint8_t protocol, const void *payload,
                          size_t size)
{
    static int packet_count;
    uint16_t id = (uint16_t)((unsigned)g_atomic_int_add(&packet_count, 1) % UINT16_MAX + 1);
    for (size_t offset = 0; offset < size; offset += FRAGMENT_SIZE) {
        size_t part = MIN(size - offset, FRAGMENT_SIZE);
        struct {
            struct iphdr header;
            uint8_t payload[FRAGMENT_SIZE];
        } packet = {ip_header(endpoints->far_address, endpoints->guest_address, protocol, part)};
        packet.header.id = htons(id);
        packet.header.frag_off = htons((uint16_t)(offset / 8 | (offset + part < size ? IP_MF : 0)));
        memcpy(packet.payload, (const uint8_t *)payload + offset, part);
        send(GATEWAY_FD_RAW, &packet, sizeof packet.header + part, MSG_DONTWAIT);
    }
}

/* A checksum of 0 means none, which a tap does not need. */
static struct udphdr udp_header(uint16_t from, uint16_t to, size_t size)
{
    return (struct udphdr){.source = htons(from),
                           .dest = htons(to),
                           .len = htons((uint16_t)(sizeof(struct udphdr) + size))};
}

void datagram_reply(const Endpoints *endpoints, const uint8_t *data, size_t size)
{
    struct udphdr header = udp_header(endpoints->far_port, endpoints->guest_port, size);
    g_autofree uint8_t *payload = g_malloc(sizeof header + size);
    memcpy(payload, &header, sizeof header);
    memcpy(payload + sizeof header, data, size);
    send_to_guest(endpoints, IPPROTO_UDP, payload, sizeof header + size);
}

static uint16_t checksum(const uint16_t *words, size_t count)
{
    uint32_t sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += words[i];
    while (sum > UINT16_MAX)
        sum = (sum & UINT16_MAX) + (sum >> 16);
    return (uint16_t)~sum;
}

void datagram_refuse(const Endpoints *endpoints)
{
    struct {
        struct icmphdr icmp;
        struct iphdr ip;
        struct udphdr udp;
    } message = {
        {ICMP_DEST_UNREACH, ICMP_PORT_UNREACH},
        ip_header(endpoints->guest_address, endpoints->far_address, IPPROTO_UDP,
                  sizeof(struct udphdr)),
        udp_header(endpoints->guest_port, endpoints->far_port, 0),
    };
    uint16_t words[sizeof message / 2];
    memcpy(words, &message, sizeof message);
    message.icmp.checksum = checksum(words, G_N_ELEMENTS(words));
    send_to_guest(endpoints, IPPROTO_ICMP, &message, sizeof message);
}
