#include "gateway/dns/dns.h"

#include "gateway/dns/message.h"
#include "gateway/net/audit.h"
#include "gateway/net/cursor.h"
#include "gateway/net/flow.h"
#include "gateway/net/names.h"
#include "gateway/net/uplink.h"
#include "model/network/host_name.h"

#include <string.h>

#define STREAM_TIMEOUT SECONDS(10)
#define TYPE_SVCB 64
#define TYPE_HTTPS 65

struct Lookup {
    Task *task;
    GBytes *message;
    size_t max_reply_size;
    DnsQuery query;
    char *name;
    bool is_for_peer;
    Call *call;
    GByteArray *reply;
};

struct DnsStream {
    Transport *transport;
    GByteArray *input, *output;
    Lookup *lookup;
    Deadline deadline; /* for the next query, or for the guest to take its reply */
};

static Progress reply_with(Lookup *lookup, int code, const Address *addresses, size_t count)
{
    lookup->reply = dns_reply_new(&lookup->query, code, addresses, count);
    return PROGRESS_DONE;
}

/* Not REFUSED: musl's resolver takes that for no answer, and waits for seconds. */
static Progress deny(Lookup *lookup, const char *name, const char *rule, const char *reason)
{
    audit_record(&(AuditEvent){AUDIT_DENY, "dns", rule, reason, name});
    return reply_with(lookup, ns_r_nxdomain, NULL, 0);
}

static Progress reply_failure(Lookup *lookup, const GError *error)
{
    if (error_is(error, ERROR_NOT_FOUND))
        return reply_with(lookup, ns_r_nxdomain, NULL, 0);
    audit_record(&(AuditEvent){AUDIT_FAIL, "dns", "platform", "lookup_failed", lookup->name,
                               .detail = error->message});
    return reply_with(lookup, ns_r_servfail, NULL, 0);
}

static Progress answer_synthetic(Lookup *lookup)
{
    g_autoptr(GError) error = NULL;
    Address address;
    return names_assign(lookup->name, &address, &error)
               ? reply_with(lookup, ns_r_noerror, &address, 1)
               : reply_failure(lookup, error);
}

static Progress answer_from_dialer(Lookup *lookup)
{
    if (call_is_pending(lookup->call))
        return PROGRESS_WAITING;
    g_autoptr(GError) error = NULL;
    auto_json json_t *result = call_finish(&lookup->call, NULL, &error);
    if (!result)
        return reply_failure(lookup, error);
    if (lookup->query.type != ns_t_a) {
        const char *text = json_get_string(result, "reply_base64");
        size_t size = 0;
        g_autofree uint8_t *bytes = text ? g_base64_decode(text, &size) : NULL;
        lookup->reply = dns_reply_adopt(&lookup->query, bytes, size, lookup->max_reply_size);
        return lookup->reply ? PROGRESS_DONE : reply_with(lookup, ns_r_noerror, NULL, 0);
    }
    const json_t *texts = json_object_get(result, "addresses");
    Address addresses[DNS_MAX_ADDRESSES];
    size_t count = 0;
    for (size_t i = 0; i < MIN(json_array_size(texts), DNS_MAX_ADDRESSES); i++)
        count += address_parse(json_string_value(json_array_get(texts, i)), &addresses[count]);
    return reply_with(lookup, ns_r_noerror, addresses, count);
}

/* The guest has no IPv6, and service records would tell it of HTTP/3 and encrypted SNI. Types from
 * 128 on are not records: zone transfers, ANY and the like. */
static bool is_withheld(int type)
{
    return type == ns_t_aaaa || type == TYPE_SVCB || type == TYPE_HTTPS ||
           (type >= 128 && type <= ns_t_any);
}

static Progress answer_allowed(Lookup *lookup, bool is_real)
{
    int type = lookup->query.type;
    if (!is_real && type == ns_t_a)
        return answer_synthetic(lookup);
    if (!is_real || is_withheld(type))
        return reply_with(lookup, ns_r_noerror, NULL, 0);
    json_t *params = json_pack("{s:s, s:i}", "name", lookup->name, "type", type);
    lookup->call =
        uplink_call(lookup->task, type == ns_t_a ? DIALER_RESOLVE : DIALER_QUERY, params);
    return answer_from_dialer(lookup);
}

/* Only its connections are recorded, as a look-up tells nobody anything. */
static Progress answer_for_peer(Lookup *lookup)
{
    if (call_is_pending(lookup->call))
        return PROGRESS_WAITING;
    g_autoptr(GError) error = NULL;
    auto_json json_t *found = call_finish(&lookup->call, NULL, &error);
    if (error_is(error, ERROR_NOT_FOUND))
        return deny(lookup, lookup->query.name, "platform", "bad_name");
    return found ? answer_allowed(lookup, false) : reply_failure(lookup, error);
}

static Progress decide(Lookup *lookup)
{
    DnsQuery *query = &lookup->query;
    if (!dns_query_parse(g_bytes_get_data(lookup->message, NULL), g_bytes_get_size(lookup->message),
                         query))
        return PROGRESS_FAILED;
    if (query->fault != ns_r_noerror) {
        audit_record(&(AuditEvent){AUDIT_DENY, "dns", "platform", "malformed"});
        return reply_with(lookup, query->fault, NULL, 0);
    }
    if (!lookup->name && (lookup->name = peer_name_normalize(query->name, strlen(query->name)))) {
        lookup->is_for_peer = true;
        lookup->call =
            uplink_call(lookup->task, DIALER_FIND_PEER, json_pack("{s:s}", "name", lookup->name));
        return answer_for_peer(lookup);
    }
    if (!lookup->name)
        lookup->name = host_name_normalize(query->name, strlen(query->name), NULL);
    if (!lookup->name)
        return deny(lookup, query->name, "platform", "bad_name");
    Verdict verdict = verdict_for_lookup(flows_rules(), lookup->name);
    if (!verdict.is_allowed)
        return deny(lookup, lookup->name, verdict.rule, verdict.reason);
    Progress progress = audit_record_passing(
        &(AuditEvent){AUDIT_ALLOW, "dns", verdict.rule, verdict.reason, lookup->name},
        lookup->task);
    if (progress == PROGRESS_DONE)
        return answer_allowed(lookup, flows_rules()->policy->allows_by_default);
    return progress == PROGRESS_FAILED ? reply_with(lookup, ns_r_servfail, NULL, 0) : progress;
}

Lookup *lookup_new(Task *task, const uint8_t *message, size_t size, size_t max_reply_size)
{
    return g_memdup2(&(Lookup){task, g_bytes_new(message, size), max_reply_size}, sizeof(Lookup));
}

void lookup_free(Lookup *lookup)
{
    if (!lookup)
        return;
    g_bytes_unref(lookup->message);
    g_free(lookup->name);
    call_free(lookup->call);
    g_free(lookup);
}

Progress lookup_answer(Lookup *lookup, GByteArray **ret_reply)
{
    Progress progress = !lookup->call
                            ? decide(lookup)
                            : (lookup->is_for_peer ? answer_for_peer : answer_from_dialer)(lookup);
    *ret_reply = g_steal_pointer(&lookup->reply);
    return progress;
}

DnsStream *dns_stream_new(Transport *transport)
{
    DnsStream stream = {transport, g_byte_array_new(), g_byte_array_new(),
                        .deadline = deadline_in(STREAM_TIMEOUT)};
    return g_memdup2(&stream, sizeof stream);
}

void dns_stream_free(DnsStream *stream)
{
    if (!stream)
        return;
    g_byte_array_unref(stream->input);
    g_byte_array_unref(stream->output);
    lookup_free(stream->lookup);
    g_free(stream);
}

static bool read_query(DnsStream *stream)
{
    Cursor input = {stream->input->data, stream->input->len};
    Cursor message = cursor_take_counted(&input, 2);
    if (!message.is_overrun) {
        stream->lookup = lookup_new(stream->transport->task, message.at, message.left, UINT16_MAX);
        g_byte_array_remove_range(stream->input, 0, 2 + (guint)message.left);
        return true;
    }
    uint8_t buffer[4096];
    size_t count = 0;
    Progress progress = transport_read(stream->transport, buffer, sizeof buffer, &count);
    g_byte_array_append(stream->input, buffer, (guint)count);
    return count > 0 || progress == PROGRESS_WAITING;
}

bool dns_stream_advance(DnsStream *stream)
{
    GByteArray *output = stream->output;
    if (!stream->lookup && output->len == 0 && !read_query(stream))
        return false;
    if (stream->lookup) {
        g_autoptr(GByteArray) reply = NULL;
        Progress progress = lookup_answer(stream->lookup, &reply);
        if (progress != PROGRESS_DONE)
            return progress == PROGRESS_WAITING;
        g_clear_pointer(&stream->lookup, lookup_free);
        g_byte_array_append(output, (uint8_t[]){reply->len >> 8, reply->len & 0xff}, 2);
        g_byte_array_append(output, reply->data, reply->len);
        stream->deadline = deadline_in(STREAM_TIMEOUT);
    }
    size_t count = 0;
    if (output->len > 0 &&
        transport_write(stream->transport, output->data, output->len, &count) == PROGRESS_FAILED)
        return false;
    g_byte_array_remove_range(output, 0, (guint)count);
    return !task_is_past(stream->transport->task, stream->deadline);
}
