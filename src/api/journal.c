#include "api/journal.h"

#include "base/id.h"
#include "control/audit/audit.h"

#define PATH_BYTES_MAX 512

static const struct {
    const char *member, *prefix;
} subjects[] = {{"sandbox_id", "sbx_"}, {"operation_id", "op_"}, {"credential_reference_id", ""}};

void journal_note(const HttpExchange *exchange, int status, const JournalEntry *entry)
{
    const char *method = exchange->request->method;
    if (!entry->caller->organization_id[0] || g_str_equal(method, "GET") ||
        g_str_equal(method, "HEAD"))
        return;
    g_autofree char *full_path = http_request_path(exchange->request);
    g_autofree char *path = g_strndup(full_path, PATH_BYTES_MAX);
    json_t *facts = json_pack("{s:o, s:o, s:i, s:s*}", "method", json_text(method), "path",
                              json_text(path), "status", status, "request_id", entry->request_id);
    for (size_t i = 0; i < G_N_ELEMENTS(subjects); i++) {
        const char *id = json_get_string(entry->parameters, subjects[i].member);
        if (!id)
            id = json_get_string(entry->reply, subjects[i].member);
        if (id_is_valid(id, subjects[i].prefix))
            json_object_set_new(facts, subjects[i].member, json_string(id));
    }
    audit_note_call(entry->caller, facts);
}
