#include "control/audit/audit.h"

#include "api/page.h"
#include "base/id.h"
#include "http/sse.h"
#include "model/network/need.h"
#include "model/network/verdict.h"

#include <string.h>

#define STREAM_BATCH 200
#define HASH_BYTES 32

static void add_remedy(json_t *record)
{
    Need need = need_from_json(record);
    g_autoptr(Destination) rule = verdict_lacks_rule(json_get_string(record, "reason"))
                                      ? need_destination(&need, false)
                                      : NULL;
    if (rule)
        json_object_set_new(record, "remedy", destination_to_json(rule));
}

static json_t *fetch(const ApiCall *call, const AuditQuery *query, GError **error)
{
    json_t *records = audit_list(&call->caller, query, error);
    for (size_t i = 0; i < json_array_size(records); i++) {
        json_t *record = json_array_get(records, i);
        json_object_set_new(record, "time", api_time(json_get_int(record, "time")));
        add_remedy(record);
    }
    return records;
}

/* `text` may be NULL. */
static bool parse_position(const char *what, const char *text, int64_t *ret, GError **error)
{
    return !text || g_ascii_string_to_signed(text, 10, 0, INT64_MAX - 1, ret, NULL) ||
           fail(error, ERROR_INVALID, "%s is not the number of a record", what);
}

static bool send_new_records(ApiCall *call, AuditQuery *query, GError **error)
{
    for (size_t count = STREAM_BATCH; count == STREAM_BATCH;) {
        auto_json json_t *records = fetch(call, query, error);
        if (!records)
            return false;
        count = json_array_size(records);
        for (size_t i = 0; i < count; i++) {
            const json_t *record = json_array_get(records, i);
            query->position = json_get_int(record, "sequence");
            g_autofree char *id = g_strdup_printf("%" PRId64, query->position);
            if (!sse_send_json(call->http, "record", id, record, error))
                return false;
        }
    }
    return true;
}

static bool stream_records(ApiCall *call, AuditQuery query, GError **error)
{
    query.limit = STREAM_BATCH;
    g_autoptr(Subscription) news = bus_subscribe(TOPIC_AUDIT, call->caller.organization_id, error);
    if (!news ||
        !parse_position("Last-Event-ID", http_header_get(call->http->request, "Last-Event-ID"),
                        &query.position, error) ||
        !sse_start(call->http, 200, error))
        return false;
    while (send_new_records(call, &query, error) &&
           api_stream_wait(call, news, DEADLINE_NEVER, error))
        ;
    return false;
}

static bool send_page(ApiCall *call, AuditQuery query, GError **error)
{
    g_auto(Page) page = {0};
    if (!page_read(call, query.is_newest_first ? "audit_desc" : "audit", &page, error) ||
        !parse_position("`cursor`", page.position, &query.position, error) ||
        (!page.position && !audit_catch_up(&call->caller, query.sandbox_id, error)))
        return false;
    query.limit = page.limit + 1;
    return page_respond(call, &page, fetch(call, &query, error), "sequence");
}

static bool get_audit(ApiCall *call, GError **error)
{
    static const char *const kinds[] = {"allow", "deny", "inject", "fail", "call", NULL};
    const HttpHead *request = call->http->request;
    g_autofree char *sandbox_id = NULL;
    g_autofree char *kind = NULL;
    g_autofree char *order = NULL;
    g_autofree char *after = NULL;
    g_autofree char *credential_id = NULL;
    if (!http_request_query(request, "sandbox_id", &sandbox_id, error) ||
        !http_request_query(request, "kind", &kind, error) ||
        !http_request_query(request, "credential_reference_id", &credential_id, error) ||
        !http_request_query(request, "order", &order, error) ||
        !http_request_query(request, "after", &after, error))
        return false;
    AuditQuery query = {sandbox_id, kind, g_strcmp0(order, "desc") == 0,
                        .credential_id = credential_id};
    if (credential_id && !id_is_valid(credential_id, ""))
        return fail_field(error, "credential_reference_id", "a credential's id is a UUID");
    if (sandbox_id && !id_is_valid(sandbox_id, "sbx_"))
        return fail_field(error, "sandbox_id", "a sandbox's id is `sbx_` and a UUID");
    if (kind && !g_strv_contains(kinds, kind))
        return fail_field(error, "kind", "`kind` must be allow, deny, inject, fail or call");
    if (order && !query.is_newest_first && !g_str_equal(order, "asc"))
        return fail_field(error, "order", "`order` must be asc or desc");
    if (query.is_newest_first && (after || sse_is_accepted(request)))
        return fail_field(error, "order", "`after` and event streams go oldest first");
    if (!parse_position("`after`", after, &query.position, error))
        return false;
    return sse_is_accepted(request) ? stream_records(call, query, error)
                                    : send_page(call, query, error);
}

/* Cuts `text` in two. */
static bool parse_anchor(char *text, ChainAnchor *ret, GError **error)
{
    char *colon = strchr(text, ':');
    if (colon) {
        *colon = '\0';
        ret->hash = colon + 1;
    }
    return (colon && g_ascii_string_to_signed(text, 10, 1, INT64_MAX, &ret->sequence, NULL) &&
            hex_decode(ret->hash, (uint8_t[HASH_BYTES]){0}, HASH_BYTES)) ||
           fail_field(error, "anchor", "`anchor` must be NUMBER:HASH, as a verification gave it");
}

static bool verify_audit(ApiCall *call, GError **error)
{
    g_autofree char *text = NULL;
    ChainAnchor anchor = {0};
    if (!http_request_query(call->http->request, "anchor", &text, error) ||
        (text && !parse_anchor(text, &anchor, error)) || !audit_flush(error))
        return false;
    auto_json json_t *result = chain_verify(call->caller.organization_id, anchor, error);
    if (!result)
        return false;
    const char *fault = json_get_string(result, "fault");
    json_int_t last = json_get_int(result, "last");
    g_autofree char *next_anchor =
        g_strdup_printf("%" PRId64 ":%s", (int64_t)last, json_get_string(result, "hash"));
    return api_respond(call, 200,
                       json_pack("{s:b, s:s?, s:I, s:s?}", "intact", !fault, "fault", fault,
                                 "record_count", (json_int_t)json_get_int(result, "count"),
                                 "anchor", fault || !last ? NULL : next_anchor));
}

const Route audit_routes[] = {
    {"GET", "/v1/audit", get_audit, ROLE_VIEWER},
    {"GET", "/v1/audit:verify", verify_audit, ROLE_ADMIN},
    {0},
};
