/* Datagrams to and from the guest. A reply must seem to come from the address and port that the
 * guest sent to, and the gateway may bind no socket. So it writes the packets itself, to a raw
 * socket that leads only to the guest. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#define DATAGRAM_MAX_SIZE 65507

/* In host byte order, and with no padding. */
typedef struct {
    uint32_t guest_address, far_address;
    uint16_t guest_port, far_port;
} Endpoints;

/* Returns -1 if none waits. */
ssize_t datagram_receive(uint8_t buffer[DATAGRAM_MAX_SIZE], Endpoints *ret_endpoints);
/* These two are best effort, as UDP is. */
void datagram_reply(const Endpoints *endpoints, const uint8_t *data, size_t size);
/* ICMP "port unreachable". */
void datagram_refuse(const Endpoints *endpoints);
