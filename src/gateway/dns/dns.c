#include "gateway/dns/dns.h"

#include "gateway/dns/message.h"
#include "gateway/net/audit.h"
#include "gateway/net/flow.h"
#include "gateway/net/names.h"
#include "gateway/net/uplink.h"
#include "model/network/host_name.h"

#include <string.h>

#define STREAM_TIMEOUT SECONDS(10)
#define TYPE_SVCB 64
#define TYPE_HTTPS 65

static GByteArray *reply_with(const DnsQuery *query, int code)
{
    return dns_reply_new(query, code, NULL, 0);
}

/* Not REFUSED: musl's resolver takes that for no answer, and waits for seconds. */
static GByteArray *deny(const DnsQuery *query, const char *name, const char *rule,
                        const char *reason)
{
    audit_record(&(AuditEvent){AUDIT_DENY, "dns", rule, reason, name});
    return reply_with(query, ns_r_nxdomain);
}

static GByteArray *reply_failure(const DnsQuery *query, const char *name, const GError *error)
{
    if (error_is(error, ERROR_NOT_FOUND))
        return reply_with(query, ns_r_nxdomain);
    audit_record(&(AuditEvent){AUDIT_FAIL, "dns", "platform", "lookup_failed", name,
                               .detail = error->message});
    return reply_with(query, ns_r_servfail);
}

static GByteArray *answer_synthetic(const DnsQuery *query, const char *name)
{
    g_autoptr(GError) error = NULL;
    Address address;
    return names_assign(name, &address, &error) ? dns_reply_new(query, ns_r_noerror, &address, 1)
                                                : reply_failure(query, name, error);
}

static GByteArray *answer_addresses(const DnsQuery *query, const char *name)
{
    g_autoptr(GError) error = NULL;
    auto_json json_t *result =
        uplink_call(DIALER_RESOLVE, json_pack("{s:s}", "name", name), NULL, &error);
    if (!result)
        return reply_failure(query, name, error);
    const json_t *texts = json_object_get(result, "addresses");
    Address addresses[DNS_MAX_ADDRESSES];
    size_t count = 0;
    for (size_t i = 0; i < MIN(json_array_size(texts), DNS_MAX_ADDRESSES); i++)
        count += address_parse(json_string_value(json_array_get(texts, i)), &addresses[count]);
    return dns_reply_new(query, ns_r_noerror, addresses, count);
}

static GByteArray *answer_other(const DnsQuery *query, const char *name, size_t max_size)
{
    g_autoptr(GError) error = NULL;
    auto_json json_t *result = uplink_call(
        DIALER_QUERY, json_pack("{s:s, s:i}", "name", name, "type", query->type), NULL, &error);
    if (!result)
        return reply_failure(query, name, error);
    const char *text = json_get_string(result, "reply_base64");
    size_t size = 0;
    g_autofree uint8_t *bytes = text ? g_base64_decode(text, &size) : NULL;
    GByteArray *reply = dns_reply_adopt(query, bytes, size, max_size);
    return reply ? reply : reply_with(query, ns_r_noerror);
}

/* The guest has no IPv6, and service records would tell it of HTTP/3 and encrypted SNI. Types from
 * 128 on are not records: zone transfers, ANY and the like. */
static bool is_withheld(int type)
{
    return type == ns_t_aaaa || type == TYPE_SVCB || type == TYPE_HTTPS ||
           (type >= 128 && type <= ns_t_any);
}

GByteArray *dns_answer(const uint8_t *message, size_t size, size_t max_reply_size)
{
    DnsQuery query;
    if (!dns_query_parse(message, size, &query))
        return NULL;
    if (query.fault != ns_r_noerror) {
        audit_record(&(AuditEvent){AUDIT_DENY, "dns", "platform", "malformed"});
        return reply_with(&query, query.fault);
    }
    g_autofree char *name = host_name_normalize(query.name, strlen(query.name), NULL);
    if (!name)
        return deny(&query, query.name, "platform", "bad_name");
    g_auto(NetworkRules) rules = flows_get_rules();
    Verdict verdict = verdict_for_lookup(&rules, name);
    if (!verdict.is_allowed)
        return deny(&query, name, verdict.rule, verdict.reason);
    if (!audit_record(&(AuditEvent){AUDIT_ALLOW, "dns", verdict.rule, verdict.reason, name}))
        return reply_with(&query, ns_r_servfail);

    bool is_real = rules.policy->allows_by_default;
    if (query.type == ns_t_a)
        return is_real ? answer_addresses(&query, name) : answer_synthetic(&query, name);
    return is_real && !is_withheld(query.type) ? answer_other(&query, name, max_reply_size)
                                               : reply_with(&query, ns_r_noerror);
}

static bool serve_query(Stream *stream)
{
    Deadline deadline = deadline_in(STREAM_TIMEOUT);
    uint16_t length = 0;
    if (!stream_read_exact(stream, &length, sizeof length, deadline, NULL))
        return false;
    size_t size = GUINT16_FROM_BE(length);
    g_autofree uint8_t *message = g_malloc(size);
    g_autoptr(GByteArray) reply = stream_read_exact(stream, message, size, deadline, NULL)
                                      ? dns_answer(message, size, UINT16_MAX)
                                      : NULL;
    if (!reply)
        return false;
    length = GUINT16_TO_BE((uint16_t)reply->len);
    g_byte_array_prepend(reply, (const uint8_t *)&length, sizeof length);
    return stream_write(stream, reply->data, reply->len, deadline_in(STREAM_TIMEOUT), NULL);
}

void dns_serve_stream(Stream *stream)
{
    while (serve_query(stream))
        ;
}
