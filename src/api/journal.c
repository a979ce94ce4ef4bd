#include "api/journal.h"

#include "base/id.h"
#include "base/log.h"
#include "control/audit/audit.h"

#define PATH_BYTES_MAX 512

static const struct {
    const char *member, *prefix;
} subjects[] = {{"sandbox_id", "sbx_"}, {"operation_id", "op_"}, {"credential_reference_id", ""}};

static json_t *facts_of(const ApiCall *call, const json_t *result)
{
    g_autofree char *full_path = http_request_path(call->http->request);
    g_autofree char *path = g_strndup(full_path, PATH_BYTES_MAX);
    json_t *facts = json_pack("{s:o, s:o, s:s*}", "method", json_text(call->http->request->method),
                              "path", json_text(path), "request_id", call->request_id);
    for (size_t i = 0; i < G_N_ELEMENTS(subjects); i++) {
        const char *id = json_get_string(call->parameters, subjects[i].member);
        if (!id)
            id = json_get_string(result, subjects[i].member);
        if (id_is_valid(id, subjects[i].prefix))
            json_object_set_new(facts, subjects[i].member, json_string(id));
    }
    return facts;
}

bool journal_save(ApiCall *call, const json_t *result, GError **error)
{
    auto_json json_t *facts = facts_of(call, result);
    call->saved_record_id = audit_call_id_new();
    return audit_save_call(&(AuditCall){&call->caller, call->saved_record_id, facts}, error);
}

void journal_note_part(const ApiCall *call, const json_t *result)
{
    auto_json json_t *facts = facts_of(call, result);
    g_autofree char *id = audit_call_id_new();
    json_object_set_new(facts, "status", json_integer(202));
    audit_note_call(&(AuditCall){&call->caller, id, facts});
}

bool journal_save_event(const ApiCall *call, const char *event, GError **error)
{
    auto_json json_t *facts = facts_of(call, NULL);
    json_object_set_new(facts, "status", json_integer(101));
    json_object_set_new(facts, "detail", json_text(event));
    g_autofree char *id = audit_call_id_new();
    AuditCall record = {&call->caller, id, facts};
    if (!audit_save_call(&record, error))
        return fail_prefix(error, "cannot keep the audit record");
    audit_note_call(&record);
    return true;
}

void journal_note(const ApiCall *call, int status)
{
    const char *method = call->http->request->method;
    if (!call->caller.organization_id[0] || g_str_equal(method, "GET") ||
        g_str_equal(method, "HEAD"))
        return;
    auto_json json_t *facts = facts_of(call, call->reply);
    json_object_set_new(facts, "status", json_integer(status));
    g_autofree char *new_id = call->saved_record_id ? NULL : audit_call_id_new();
    AuditCall record = {&call->caller, new_id ? new_id : call->saved_record_id, facts};
    g_autoptr(GError) error = NULL;
    bool is_change = status < 400 && !(call->route->flags & ROUTE_READS);
    if (new_id && is_change && !audit_save_call(&record, &error)) {
        log_error("a call gets no reply, as its audit record cannot be kept: %s", error->message);
        stream_abort(call->http->stream);
    }
    audit_note_call(&record);
}
