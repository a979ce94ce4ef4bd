/* A guest's DNS queries and the gateway's replies, checked against the C library's parser. */
#include "fuzz.h"

#include "gateway/dns/message.h"
#include "model/network/host_name.h"

/* The name that the policy is asked about is the one that the reply answers. */
static void check_question(const DnsQuery *query, ns_msg *reply)
{
    ns_rr question;
    g_assert_cmpint(ns_parserr(reply, ns_s_qd, 0, &question), ==, 0);
    g_assert_cmpint(ns_rr_type(question), ==, query->type);
    g_autoptr(GError) error = NULL;
    g_autofree char *name = host_name_normalize(query->name, strlen(query->name), &error);
    if (fuzz_outcome(name, &error) && g_str_is_ascii(query->name))
        g_assert_cmpint(g_ascii_strcasecmp(name, ns_rr_name(question)), ==, 0);
}

static void check_reply(const DnsQuery *query, size_t address_count)
{
    static const Address addresses[DNS_MAX_ADDRESSES];
    g_autoptr(GByteArray) reply = dns_reply_new(query, query->fault, addresses, address_count);
    g_assert_cmpuint(reply->len, <=, NS_PACKETSZ);
    g_assert_cmpmem(reply->data, 2, query->message, 2);
    /* Two gateways must not answer each other for ever. */
    g_assert_false(dns_query_parse(reply->data, reply->len, &(DnsQuery){0}));
    ns_msg parsed;
    g_assert_cmpint(ns_initparse(reply->data, (int)reply->len, &parsed), ==, 0);
    g_assert_cmpuint(ns_msg_count(parsed, ns_s_an), ==, address_count);
    if (query->fault == ns_r_noerror)
        check_question(query, &parsed);
}

static void check_adoption(const DnsQuery *query, const uint8_t *reply, size_t size)
{
    g_autoptr(GByteArray) adopted = dns_reply_adopt(query, reply, size, NS_PACKETSZ);
    if (!adopted)
        return;
    g_assert_cmpuint(adopted->len, <=, NS_PACKETSZ);
    g_assert_cmpmem(adopted->data, 2, query->message, 2);
    size_t question_size = query->question_end - NS_HFIXEDSZ;
    g_assert_cmpmem(adopted->data + NS_HFIXEDSZ, question_size, query->message + NS_HFIXEDSZ,
                    question_size);
}

/* What follows the question serves as the resolver's reply too. */
static void fuzz_query(FuzzInput input)
{
    const uint8_t *message = (const uint8_t *)input.data;
    DnsQuery query;
    if (!dns_query_parse(message, input.size, &query))
        return;
    g_assert_cmpuint(query.question_end, <=, input.size);
    check_reply(&query, 0);
    if (query.fault != ns_r_noerror)
        return;
    check_reply(&query, MIN(input.piece, DNS_MAX_ADDRESSES));
    check_adoption(&query, message + query.question_end, input.size - query.question_end);
}

/* A name has one spelling, which case and a last dot do not change. */
static void fuzz_name(FuzzInput input)
{
    g_autoptr(GError) error = NULL;
    g_autofree char *name = host_name_normalize(input.data, input.size, &error);
    if (!fuzz_outcome(name, &error))
        return;
    g_assert_null(memchr(input.data, '\0', input.size));
    g_assert_false(address_parse(name, &(Address){0}));
    g_autofree char *upper = g_ascii_strup(name, -1);
    g_autofree char *dotted = g_strconcat(upper, ".", NULL);
    g_autofree char *again = host_name_normalize(dotted, strlen(dotted), NULL);
    g_assert_cmpstr(again, ==, name);
}

const FuzzMode fuzz_modes[] = {{'q', fuzz_query}, {'n', fuzz_name}, {0}};
