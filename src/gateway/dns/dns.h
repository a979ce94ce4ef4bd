/* Answers all of the guest's DNS, whatever server it asks. */
#pragma once

#include "base/stream.h"

#define DNS_PORT 53

/* NULL for what gets no reply. May block on the dialer. */
GByteArray *dns_answer(const uint8_t *message, size_t size, size_t max_reply_size);
/* DNS over TCP, until the guest is done or slow. */
void dns_serve_stream(Stream *stream);
