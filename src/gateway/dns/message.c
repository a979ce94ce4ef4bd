#include "gateway/dns/message.h"

#include "gateway/net/cursor.h"

#include <string.h>

#define FLAG_REPLY 0x80
#define FLAG_OPCODE 0x78
#define FLAG_TRUNCATED 0x02
#define FLAG_RECURSION_DESIRED 0x01
#define FLAG_RECURSION_AVAILABLE 0x80
#define TTL_SECONDS 30

static bool read_name(Cursor *cursor, char *name)
{
    size_t length = 0;
    for (Cursor label; (label = cursor_take_counted(cursor, 1)).left > 0;) {
        if (label.left > NS_MAXLABEL || length + 1 + label.left > NS_MAXCDNAME - 2)
            return false;
        if (length > 0)
            name[length++] = '.';
        for (size_t i = 0; i < label.left; i++)
            name[length++] = (char)(label.at[i] == '.' || label.at[i] == 0 ? '%' : label.at[i]);
    }
    return !cursor->is_overrun;
}

bool dns_query_parse(const uint8_t *message, size_t size, DnsQuery *ret)
{
    Cursor cursor = {message, size};
    Cursor header = cursor_take(&cursor, NS_HFIXEDSZ);
    cursor_take(&header, 2);
    size_t flags = cursor_number(&header, 2) >> 8;
    if (header.is_overrun || (flags & FLAG_REPLY))
        return false;
    *ret = (DnsQuery){message, NS_HFIXEDSZ, flags & FLAG_OPCODE ? ns_r_notimpl : ns_r_formerr};
    if ((flags & FLAG_OPCODE) || cursor_number(&header, 2) != 1 || !read_name(&cursor, ret->name))
        return true;
    ret->type = (int)cursor_number(&cursor, 2);
    size_t class = cursor_number(&cursor, 2);
    if (!cursor.is_overrun) {
        ret->question_end = size - cursor.left;
        ret->fault = class == ns_c_in ? ns_r_noerror : ns_r_refused;
    }
    return true;
}

GByteArray *dns_reply_new(const DnsQuery *query, int code, const Address *addresses, size_t count)
{
    count = MIN(count, DNS_MAX_ADDRESSES);
    GByteArray *reply = g_byte_array_new();
    g_byte_array_append(reply, query->message, (guint)query->question_end);
    reply->data[2] = FLAG_REPLY | (reply->data[2] & (FLAG_OPCODE | FLAG_RECURSION_DESIRED));
    reply->data[3] = (uint8_t)(FLAG_RECURSION_AVAILABLE | code);
    const uint8_t counts[] = {0, query->question_end > NS_HFIXEDSZ, 0, (uint8_t)count, 0, 0, 0, 0};
    memcpy(reply->data + 4, counts, sizeof counts);
    for (size_t i = 0; i < count; i++) {
        /* The name is a pointer to the question's. */
        static const uint8_t record[] = {NS_CMPRSFLGS, NS_HFIXEDSZ, 0, ns_t_a, 0, ns_c_in, 0, 0, 0,
                                         TTL_SECONDS,  0,           4};
        g_byte_array_append(reply, record, sizeof record);
        g_byte_array_append(reply, addresses[i].bytes + 12, 4);
    }
    return reply;
}

GByteArray *dns_reply_adopt(const DnsQuery *query, const uint8_t *reply, size_t size,
                            size_t max_size)
{
    if (size < query->question_end)
        return NULL;
    for (size_t i = NS_HFIXEDSZ; i < query->question_end; i++)
        if (g_ascii_tolower((char)reply[i]) != g_ascii_tolower((char)query->message[i]))
            return NULL;
    GByteArray *adopted = dns_reply_new(query, reply[3] & 0x0f, NULL, 0);
    if (size > max_size) {
        adopted->data[2] |= FLAG_TRUNCATED;
        return adopted;
    }
    memcpy(adopted->data + 6, reply + 6, 6);
    return g_byte_array_append(adopted, reply + query->question_end,
                               (guint)(size - query->question_end));
}
