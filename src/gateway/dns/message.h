/* Reading a guest's DNS query and writing the reply. Only the question is read; nothing else of a
 * query is used or passed on. */
#pragma once

#include "model/network/address.h"

#include <arpa/nameser.h>
#include <glib.h>

/* As many as fit in 512 bytes beside the longest question. */
#define DNS_MAX_ADDRESSES 15

typedef struct {
    const uint8_t *message; /* borrowed */
    size_t question_end;
    int fault; /* ns_r_noerror, or the code to reply with at once */
    int type;
    /* With dots between the labels. A dot or a NUL inside one comes out as `%`, which no name has.
     */
    char name[NS_MAXCDNAME + 1];
} DnsQuery;

/* False for what gets no reply at all. */
bool dns_query_parse(const uint8_t *message, size_t size, DnsQuery *ret);
GByteArray *dns_reply_new(const DnsQuery *query, int code, const Address *addresses, size_t count);
/* Fits a resolver's reply to the same question to `query`. NULL if it is for another question. */
GByteArray *dns_reply_adopt(const DnsQuery *query, const uint8_t *reply, size_t size,
                            size_t max_size);
