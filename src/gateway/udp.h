/* The guest's UDP: DNS, and mappings to the addresses that the policy allows. */
#pragma once

/* Takes one datagram from the transparent socket. */
void udp_receive(void *unused);
