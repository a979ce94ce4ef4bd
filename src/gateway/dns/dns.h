/* Answers all of the guest's DNS, whatever server it asks. */
#pragma once

#include "gateway/net/transport.h"

#define DNS_PORT 53

/* One query, until it is answered. */
typedef struct Lookup Lookup;

Lookup *lookup_new(Task *task, const uint8_t *message, size_t size, size_t max_reply_size);
void lookup_free(Lookup *lookup);
/* Fails for what gets no reply. */
Progress lookup_answer(Lookup *lookup, GByteArray **ret_reply);

/* DNS over TCP. */
typedef struct DnsStream DnsStream;

DnsStream *dns_stream_new(Transport *transport);
void dns_stream_free(DnsStream *stream);
/* Returns false once the guest is done or slow. */
bool dns_stream_advance(DnsStream *stream);
